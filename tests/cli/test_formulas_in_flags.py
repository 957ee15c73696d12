"""`fit --formula`, a target that is a formula, and the front under known noise."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLES
from scipy.optimize import curve_fit
from sklearn.metrics import mean_poisson_deviance

import deap_conls as dc
from deap_conls.cli.main import main

LINE = ["--formula", "a + b*S"]
SEARCH = ["--max-evaluations", "100", "--holdout", "0", "--jobs", "1", "--quiet"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    S = np.linspace(0.5, 12, 24)
    frame = pd.DataFrame({"S": S, "v": 6 * S / (2 + S) + 0.05 * rng.normal(size=24), "error": 0.05})
    frame = frame.assign(unused=[np.nan, *rng.normal(size=23)], n=rng.poisson(5 * S), batch=["a", "b"] * 12)
    frame.to_csv("t.csv", index=False)
    return frame


def fitted(capsys, *flags):
    assert main(["fit", "t.csv", "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_known_form_has_scipys_errors_under_the_users_names(table, capsys):
    files = ["--output", "m.json", "--report", "r.html"]
    result = fitted(capsys, "--target", "v", "--formula", "top*S/(half + S)", "--sigma", "error", *files)
    values, covariance = curve_fit(
        lambda S, top, half: top * S / (half + S), table.S, table.v, sigma=table.error, absolute_sigma=True
    )
    found = pd.DataFrame(result["parameters"])[["top", "half"]]
    np.testing.assert_allclose(found.loc["value"], values, rtol=1e-5)
    np.testing.assert_allclose(found.loc["standard_error"], np.sqrt(np.diag(covariance)), rtol=1e-3)
    assert str(dc.Model.load("m.json")) == result["formula"] and "half" in Path("r.html").read_text()
    assert main(["predict", "m.json", "t.csv", "--interval", "0.9"]) == 0


def test_json_of_a_known_form_keeps_the_fields_of_version_1(capsys):
    flags = ["--target", "rate", "--formula", "michaelis_menten", "--columns", "S", "--compare", "linear"]
    assert main(["fit", str(ROOT / "data" / "enzyme.csv"), *flags, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    sample = json.loads((SAMPLES / "fit-formula-v1.json").read_text())
    assert all(type(result[name]) is type(value) for name, value in sample.items())
    for name in ("format", "version", "target", "form", "degrees_of_freedom"):
        assert result[name] == sample[name]
    for name, figures in sample["parameters"].items():
        assert {key: result["parameters"][name][key] for key in figures} == pytest.approx(figures, rel=1e-4)
    assert result["noise"].keys() >= sample["noise"].keys()
    assert result["comparison"]["linear"].keys() >= sample["comparison"]["linear"].keys()


def test_standard_forms_are_fitted_and_compared_by_name(capsys):
    flags = ["--formula", "michaelis_menten", "--columns", "S", "--group", "batch", "--compare", "linear"]
    assert main(["fit", "t.csv", "--target", "v", *flags]) == 0
    out = capsys.readouterr().out
    assert "v = Vmax*S/(Km + S)" in out and "100%  michaelis_menten" in out


def test_a_target_may_be_a_formula_unless_a_column_has_that_name(table, capsys):
    slope, intercept = np.polyfit(table.S, np.log(table.v), 1)
    result = fitted(capsys, "--target", "log(v)", *LINE, "--output", "m.json")
    assert result["parameters"]["b"]["value"] == pytest.approx(slope)
    pd.DataFrame({"v": [np.exp(intercept + 5 * slope)]}).to_csv("new.csv", index=False)
    assert main(["predict", "m.json", "new.csv", "--inverse", "--output", "p.csv"]) == 0
    assert pd.read_csv("p.csv")["estimate"][0] == pytest.approx(5)
    table.assign(**{"log(v)": 7 * table.S}).to_csv("t.csv", index=False)
    assert fitted(capsys, "--target", "log(v)", *LINE)["parameters"]["b"]["value"] == pytest.approx(7)


def test_the_columns_of_a_target_are_no_inputs(capsys):
    assert main(["fit", "t.csv", "--target", "1/v", "--sigma", "error/v**2", "--exclude", "n", *SEARCH]) == 0
    out = capsys.readouterr().out
    assert "with the inputs S, unused, batch." in out and "chi-squared per degree of freedom" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "v", "--formula", "hil"], "none of the standard forms: linear"),
        (["--target", "v", "--formula", "hill"], "Say with --columns"),
        (["--target", "v", "--formula", "v*S"], "'v', which is no input"),
        (["--target", "v", "--formula", "a*unused"], "row 2. Pass --drop-missing"),
        (["--target", "v", *LINE, "--front", "f.json"], "--front is for a search"),
        (["--target", "v", *LINE, "--start", "k"], "such as k=0.5"),
        (["--target", "log(S - 1)"], "no finite value in row 2, where S is 0.5"),
        (["--target", "log(q)"], "neither a column nor a formula of columns"),
        (["--target", "log(v)", "--sigma", "error"], "may be the deviation of log(v) or of a column"),
        (["--target", "__import__('os').getcwd()"], "There is no column"),
    ],
)
def test_what_cannot_be_meant_is_refused(flags, message, capsys):
    assert main(["fit", "t.csv", *flags]) == 2
    assert message in capsys.readouterr().err


def test_the_front_has_chi_squared_or_the_deviance_for_each_degree_of_freedom(table):
    model = dc.Model.parse("6.01*S/(2.01 + S)")
    row = dc.Front.from_models([model], table[["S"]], table.v, sigma=table.error).to_frame().iloc[0]
    squares = np.sum(((table.v - model.predict(table)) / table.error) ** 2)
    assert row["reduced_chi_squared"] == pytest.approx(squares / 22)
    row = (
        dc.Front.from_models([dc.Model.parse("5.01*S")], table[["S"]], table.n, loss="poisson")
        .to_frame()
        .iloc[0]
    )
    assert row["reduced_deviance"] == pytest.approx(24 * mean_poisson_deviance(table.n, 5.01 * table.S) / 23)
