"""Knowledge in the forms that users give it, and what is reported of it."""

import numpy as np
import pandas as pd
import pytest

import deap_conls as dc
from deap_conls.cli.main import main
from deap_conls.data.names import split_unit
from deap_conls.knowledge.units import parse_unit


def fit(X, y, evaluations=60, **options):
    return dc.SymbolicRegressor(max_evaluations=evaluations, **options).fit(X, y)


def test_a_templates_constants_are_the_models_in_every_group(rng):
    x, groups = np.tile(np.geomspace(0.2, 9, 12), 3), np.repeat(list("ABC"), 12)
    y = np.repeat([2.2, 4.1, 7.3], 12) * x / (1.5 + x) + 0.01 * rng.normal(size=36)
    regressor = fit({"x": x, "g": groups}, y, template="V*x/(K + x)", group="g")
    found = regressor.parameters_
    assert found["K"] == pytest.approx(1.5, abs=0.03) and found["V"] == pytest.approx(4.53, abs=0.05)
    assert regressor.predict({"x": [2], "g": ["B"]}) == pytest.approx(found["V[B]"] * 2 / (found["K"] + 2))


@pytest.mark.parametrize("end", [None, np.inf])
def test_a_domain_without_an_end_is_refused(end, x):
    with pytest.raises(ValueError, match="finite range"):
        fit({"x": x}, x, monotonic={"x": 1}, domain={"x": (0, end)})


def test_constraints_hold_on_the_rows_that_the_command_line_holds_out(tmp_path):
    x = np.linspace(0, 3, 20)
    pd.DataFrame({"x": x, "y": np.sin(x / 1.7)}).to_csv(tmp_path / "t.csv", index=False)
    flags = [
        "--monotonic",
        "x=up",
        "--holdout",
        "0.7",
        "--max-evaluations",
        "60",
        "--output",
        str(tmp_path / "m.json"),
    ]
    assert main(["fit", str(tmp_path / "t.csv"), "--target", "y", "--quiet", *flags]) == 0
    model = dc.Model.load(tmp_path / "m.json")
    assert model.ranges["x"] == (0, 3) and (np.diff(model.predict({"x": np.linspace(0, 3, 300)})) >= 0).all()


def test_a_name_finds_the_column_with_a_unit_and_another_case_gets_a_warning(x):
    X = {"x [km]": x, "z": x[::-1] ** 2}
    assert fit(X, 3 * x * X["z"], template="a*x*z").parameters_ == pytest.approx({"a": 3})
    assert dc.fit_formula("a*x*z", X, 3 * x * X["z"]).parameters == pytest.approx({"a": 3})
    with pytest.warns(UserWarning, match="If you meant the column 'x \\[km\\]'"):
        fit(X, 3 * x * X["z"], template="X*z")


def test_a_rare_flag_can_be_required(rng):
    X = {"x": rng.uniform(1, 2, 1000), "flag": 1.0 * (np.arange(1000) == 777)}
    assert fit(X, 2 * X["x"] + 0.1 * rng.normal(size=1000), required=["flag"]).model_.variables == (
        "x",
        "flag",
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"required": ["z"]}, "template does not use"),
        ({"units": {"x": "m"}, "target_unit": "s"}, "contradicts the units"),
    ],
)
def test_a_template_that_contradicts_is_refused(options, cause, x):
    with pytest.raises(ValueError, match=cause):
        fit({"x": x, "z": x**2}, x, template="x + a", **options)


@pytest.mark.parametrize("required", [{"x"}, pd.Index(["x"]), np.array(["x"]), pd.Series(["x"])], ids=type)
def test_arrays_and_sets_are_taken_and_saved(required, x, tmp_path):
    options = {
        "target_bounds": np.array([0, 9]),
        "monotonic": {"x": np.int64(1)},
        "domain": {"x": np.array([0.5, 3])},
    }
    fit({"x": x}, 2 * x, required=required, **options).model_.save(tmp_path / "m.json")
    assert str(dc.Model.load(tmp_path / "m.json")) == "2*x"


def test_several_classes_have_units(rng):
    x = rng.uniform(0, 3, 90)
    classifier = dc.SymbolicClassifier(max_evaluations=30, units={"x": "m"}).fit({"x": x}, x.astype(int))
    assert "1/m" in dict(classifier.formulas_.models[0].constant_units()).values()


def test_simplifying_refits_constants_by_level(x):
    X, y = {"g": np.tile(["a", "b"], 10), "x": x}, np.tile([2.3, 5.1], 10) * x
    np.testing.assert_allclose(dc.Model.parse('g{"a": 2, "b": 4}*x').simplify(X, y).predict(X), y)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("dB/km", "1/km"),
        ("dB", "1"),
        ("deg C", "degC"),
        ("°C", "degC"),
        ("J/kg K", "J/(kg*K)"),
        ("J/mol·K", "J/(mol*K)"),
        ("W/m²K", "W/(m**2*K)"),
        ("Nm", "N*m"),
        ("kg m/s^2", "kg*m/s**2"),
        ("nm", "nanometer"),
    ],
)
def test_units_are_read_as_scientists_mean_them(typed, meant):
    assert parse_unit(typed, "x") == parse_unit(meant, "x")


def test_an_ambiguous_unit_shows_its_reading_and_an_arbitrary_one_agrees_with_any(x):
    with pytest.raises(ValueError, match="millikelvin"):
        parse_unit("W/mK", "k")
    assert str(fit({"x": x}, x, units={"x": "a.u."}, target_unit="m").model_) == "x"


@pytest.mark.parametrize(
    ("header", "parts"),
    [
        ("k (bulk) [W/m/K]", ("k (bulk)", "W/m/K")),
        ("[W/(m K)]", ("", "W/(m K)")),
        ("k (W/(m K))", ("k", "W/(m K)")),
    ],
)
def test_units_in_headers(header, parts):
    assert split_unit(header) == parts


def test_a_rate_law_in_celsius_is_arrhenius_in_kelvin():
    T = np.linspace(5, 95, 30)
    model = fit({"T": T}, 3e7 * np.exp(-5432 / (T + 273.15)), 3000, units={"T": "degC"}).model_
    assert "T + 273.15" in str(model) and model.predict({"T": [300]}) == pytest.approx(
        3e7 * np.exp(-5432 / 573.15)
    )
