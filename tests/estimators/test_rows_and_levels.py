"""Every row is a measurement, and a level has one spelling."""

import csv
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook
from sklearn.model_selection import cross_val_score

import deap_conls as dc
from deap_conls.cli.main import main
from deap_conls.data.encoding import encoded_table
from deap_conls.fitting.likelihoods import Likelihood


def fit(X, y, evaluations=10, **options):
    return dc.SymbolicRegressor(max_evaluations=evaluations, **options).fit(X, y)


def classify(X, y, **options):
    return dc.SymbolicClassifier(max_evaluations=100).fit(X, y, **options)


def test_a_classifier_learns_from_equal_rows():
    a, b, g = np.tile([0, 0, 1, 1], 25), np.tile([0, 1], 50), np.tile(list("abcd"), 25)
    for X, y in (({"a": a}, a), ({"a": a, "b": b}, a & b), ({"g": g}, g == "b")):
        assert classify(X, y).score(X, y) == 1


def test_balancing_weights_add_no_evidence(rng):
    X = pd.DataFrame(rng.uniform(0, 1.7, (2000, 4)), columns=list("pqrs"))
    y = rng.random(2000) < 1 / (1 + np.exp(5.5 - 1.7 * X.p * X.q))
    weights = np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    models = [classify(X, y, sample_weight=factor * weights).model_ for factor in (1, 1000.5)]
    assert models[0].variables == ("p", "q") and f"{models[0]:.4}" == f"{models[1]:.4}"


def test_pasted_rows_and_copied_columns_get_a_warning(x):
    with pytest.warns(UserWarning, match="exact copies"):
        dc.fit_formula("a*x", np.tile(x, 3), np.tile(np.exp(x), 3))
    with pytest.warns(UserWarning, match="copies of each other"):
        fit({"x": x, "again": x}, 2 * x)


@pytest.mark.parametrize(
    "levels",
    [
        np.array([2**53, 2**53 + 1]),
        pd.to_datetime(["2024-01-31 00:00", "2024-02-01 12:30"]),
        pd.cut([1, 2], 2),
        np.array([0.1, 0.7], np.float32),
        np.array([True, False]),
    ],
    ids=["large ids", "dates", "intervals", "float32", "truth"],
)
def test_levels_of_any_type_stay_apart_and_export(levels, x):
    X = pd.DataFrame({"g": pd.Series(levels).iloc[np.arange(20) % 2].to_numpy(), "x": x})
    y, namespace = np.tile([2.3, 5.1], 10) * x, {}
    model = fit(X, y, group="g").model_
    exec(model.to_numpy(), namespace)
    other_unit = X.astype({"g": "datetime64[s]"}) if X.g.dtype.kind == "M" else X
    as_text = X.astype({"g": str}) if X.g.dtype.kind not in "bf" else X
    for predictions in (namespace["model"](X.g, X.x), model.predict(other_unit), model.predict(as_text)):
        np.testing.assert_allclose(predictions, y)


def test_spaces_do_not_make_another_level(x):
    X = {"g": np.tile(["c d", "c\u00a0d", " c  d ", "e"], 5), "x": x}
    assert list(fit(X, np.tile([2.3, 2.3, 2.3, 5.1], 5) * x, group="g").group_constants_.index) == [
        "c d",
        "e",
    ]


def test_every_level_can_be_named(x):
    X, y = {"sex": np.tile(["F", "M"], 10), "x": x}, 2 * x + np.tile([3.5, 0], 10)
    assert fit(X, y, template='a*x + b*(sex == "F")').parameters_ == pytest.approx({"a": 2, "b": 3.5})
    assert fit(X, y, starting_formulas='x + (sex == "F")').score(X, y) == pytest.approx(1)


@pytest.mark.parametrize("names", [("1.1", "1.10"), ("01", "1"), ("9007199254740992", "9007199254740993")])
def test_a_files_groups_are_not_rounded(names, x, tmp_path, capsys):
    y = np.tile([2.3, 5.1], 10) * x
    pd.DataFrame({"g": names * 10, "x": x, "y": y}).to_csv(file := str(tmp_path / "t.csv"), index=False)
    model = str(tmp_path / "m.json")
    assert (
        main(
            [
                "fit",
                file,
                "--target",
                "y",
                "--group",
                "g",
                "--max-evaluations",
                "10",
                "--quiet",
                "--output",
                model,
            ]
        )
        == 0
    )
    capsys.readouterr()
    assert main(["predict", model, file]) == 0
    np.testing.assert_allclose(np.array(capsys.readouterr().out.split()[1:], float), y)


def test_a_level_called_na_is_that_level(tmp_path, capsys):
    dc.Model.parse('region{"NA": 2, "EU": 3}*x').save(tmp_path / "m.json")
    (tmp_path / "t.csv").write_text("region,x\nNA,1\nEU,1\n")
    assert main(["predict", str(tmp_path / "m.json"), str(tmp_path / "t.csv")]) == 0
    assert capsys.readouterr().out.split() == ["prediction", "2.0", "3.0"]


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_libreoffice_computes_predict_on_the_file_as_it_opens_it(tmp_path):
    cells = ["00512", "tris ", "n/a", "TRUE", "1e-05", "2024-01-31", "c\u00a0d", ""]
    levels = [None if cell in ("n/a", "") else cell for cell in cells]
    by_level = '"00512": 2, "tris": 3, missing: 5, "TRUE": 7, "1e-05": 11, "2024-01-31": 13, "c d": 17'
    model = dc.Model.parse(
        f'g{{{by_level}}} + 100*(g == "00512") + 200*(g == "TRUE") + (day in hours since "2024-03-01 06:00:00")',
        ["g", "day"],
    )
    rows = [
        [cell, "2024-03-02", model.to_spreadsheet({"g": f"A{i}", "day": f"B{i}"})]
        for i, cell in enumerate(cells, 1)
    ]

    with open(tmp_path / "t.csv", "w", encoding="utf-8") as file:
        csv.writer(file).writerows(row[:2] for row in rows)

    def convert(source, kind):
        command = [
            "soffice",
            f"-env:UserInstallation=file://{tmp_path}/profile",
            "--headless",
            "--convert-to",
            kind,
        ]
        options = ["--infilter=CSV:44,34,76,1,,1033,false,true"] if source.endswith("csv") else []
        subprocess.run(
            [*command, *options, "--outdir", tmp_path / "out", tmp_path / source],
            check=True,
            capture_output=True,
        )

    convert("t.csv", "xlsx")
    workbook = load_workbook(tmp_path / "out" / "t.xlsx")
    for i, row in enumerate(rows, 1):
        workbook.active[f"C{i}"] = row[2]
    assert workbook.active["A1"].value == 512
    workbook.save(tmp_path / "u.xlsx")
    convert("u.xlsx", "csv")
    computed = pd.read_csv(tmp_path / "out" / "u.csv", header=None, encoding="latin-1")[2]
    np.testing.assert_allclose(computed, model.predict({"g": levels, "day": ["2024-03-02"] * len(cells)}))


def test_a_masked_entry_is_a_gap(x):
    X = np.ma.masked_equal(np.where(np.arange(20) == 3, -999, x), -999)[:, None]
    assert fit(X, 2 * x).model_.ranges["x0"][0] == 1


def test_a_single_gap_still_gives_a_cross_validated_score(x):
    X = np.where(np.arange(20) == 9, np.nan, x)[:, None]
    with pytest.warns(UserWarning, match="filled with its median"):
        assert (cross_val_score(dc.SymbolicRegressor(max_evaluations=20), X, 2 * x, cv=2) > 0).all()


def test_an_interval_needs_only_the_columns_that_predict_needs(x, rng):
    regressor = fit({"x": x, "other": rng.random(20)}, 5 * x + 0.1 * rng.normal(size=20))
    lower, upper = regressor.predict_interval({"x": [1.5]})
    assert lower < 7.5 < upper


def test_a_refused_fit_changes_nothing(x):
    classifier = classify({"x": x}, np.where(x > 1.5, "high", "low"))
    with pytest.raises(ValueError, match="one class"):
        classifier.fit({"u": x}, ["other"] * 20)
    assert list(classifier.predict({"x": [1, 2]})) == ["low", "high"]


def test_outliers_are_named_by_their_dates_and_a_wrong_sigma_by_its_length(x, rng):
    y = pd.Series(
        5 * x + 0.05 * rng.normal(size=20) + 9 * (np.arange(20) == 3), pd.date_range("2020-01-01", periods=20)
    )
    assert fit(pd.DataFrame({"x": x}, y.index), y, loss="robust").noise_.outliers == ("2020-01-04",)
    with pytest.raises(ValueError, match="sigma has 2 rows"):
        dc.SymbolicRegressor(max_evaluations=20).fit({"x": x}, y, sigma=2).predict_interval(
            {"x": x}, sigma=[1, 2]
        )


@pytest.mark.parametrize(("gaps", "noise"), [(1, 0.005), (3, 0.005), (1, 0.0)])
def test_a_few_gaps_get_no_terms_of_their_own_and_an_interval_that_covers(gaps, noise, rng):
    X = pd.DataFrame({"T": rng.uniform(280, 360, 560), "p": rng.uniform(5e4, 9e5, 560)})
    y = 0.003484 * X["p"] / X["T"] * rng.normal(1, noise, 560)
    X.loc[60 - gaps :, "p"] = np.nan
    regressor = fit(X[:60], y[:60], 300)
    lower, upper = regressor.predict_interval(X[60:], level=0.9)
    assert "is missing" not in str(regressor.model_)
    assert 0.8 < y[60:].between(lower, upper).mean() < 0.99


def test_a_formula_that_explodes_at_the_filled_value_gives_a_finite_scatter(x, rng):
    table = encoded_table({"x": np.where(np.arange(20) == 3, np.nan, x)}, x + rng.normal(size=20))
    noise = Likelihood().calibrated(table, x, {"x": np.full(20, 1e200)})
    assert 1e9 < noise.deviations(table)[3] < np.inf
