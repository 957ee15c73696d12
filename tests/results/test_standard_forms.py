"""The standard forms fit at real magnitudes, and a summary names one only if the found formula is one."""

import numpy as np
import pandas as pd
import pytest

import deap_conls as dc
from deap_conls.analysis.recognition import standard_form_of
from deap_conls.analysis.standard_forms import CONVENTIONS
from deap_conls.results.refit import refit_on

DOSES = np.r_[0, np.geomspace(1e-10, 1e-6, 23)]
KELVIN = np.linspace(275, 373, 24)


def curve(name, x, parameters):
    columns = {own: np.full(len(x), float(value)) for own, value in parameters.items()}
    return dc.Model.parse(dc.forms[name]).predict({"x": x, **columns})


def noisy(values, share=0.01):
    return values + share * values.std() * np.random.default_rng(0).normal(size=len(values))


@pytest.mark.parametrize(
    ("name", "column", "x", "truth"),
    [
        ("four_parameter_logistic", "dose [M]", DOSES, {"Einf": 0.2, "E0": 1.9, "EC50": 5e-9, "n": 1.2}),
        ("arrhenius", "T", KELVIN, {"A": 1e13, "Ea": 9e4}),
        ("bateman", "t", np.geomspace(600, 9e4, 24), {"A": 3e-6, "ke": 4e-5, "ka": 4e-4}),
    ],
)
def test_a_form_fits_without_starts_whatever_its_input_is_called(name, column, x, truth):
    fit = dc.fit_formula(dc.forms[name], pd.DataFrame({column: x}), noisy(curve(name, x, truth)))
    assert fit.model.variables == (column,) and fit.parameters.keys() == truth.keys()
    assert fit.parameters == pytest.approx(truth, rel=0.2)


def test_a_column_called_like_a_parameter_is_still_the_input():
    area = np.geomspace(1, 100, 12)
    fit = dc.fit_formula(dc.forms["power_law"], {"a": area}, 3 * area**0.25)
    assert fit.parameters == pytest.approx({"a_": 3, "b": 0.25})
    with pytest.raises(ValueError, match="one input, x. Give only one of a, c"):
        dc.fit_formula(dc.forms["power_law"], {"a": area, "c": area}, area)


@pytest.mark.parametrize("name", [name for name in dc.forms if dc.forms[name] in CONVENTIONS])
def test_a_convention_keeps_the_curve(name, rng):
    names = [own for own in dc.Model.parse(dc.forms[name]).variables if own != "x"]
    x = np.linspace(0.1, 3, 9)
    for values in rng.normal(0, 2, (20, len(names))):
        cited = CONVENTIONS[dc.forms[name]](*values)
        before, after = (curve(name, x, dict(zip(names, own, strict=True))) for own in (values, cited))
        np.testing.assert_allclose(after, before, atol=1e-9)
        assert CONVENTIONS[dc.forms[name]](*cited) == pytest.approx(cited)


def test_a_comparison_leaves_out_a_standard_form_without_a_value():
    y = noisy(curve("michaelis_menten", DOSES, {"Vmax": 3, "Km": 2e-8}))
    named = {name: dc.forms[name] for name in ("linear", "logarithmic", "michaelis_menten")}
    with pytest.warns(UserWarning, match="logarithmic is left out"):
        table = dc.compare_formulas(named, {"S": DOSES}, y)
    assert list(table.index) == ["michaelis_menten", "linear"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("207.1/(28.4 + d**3)", "hill_inhibition"),
        ("3.1/(0.5 + 2.2/d)", "michaelis_menten"),
        ("9.5/(0.1 + 1/(d + 0.001)**1.7)", "hill"),
        ("3.1*0.81**d", "exponential_decay"),
        ("2.1*exp(1.1*d - 0.21*d**2)", "gaussian"),
        # These fit as well as a Hill curve and an exponential rise do, within the noise.
        ("3.1*d/sqrt(4.1 + d**2)", None),
        ("2.1 - 2.1*exp(-0.5*d) + 0.0001*d", None),
    ],
)
def test_a_formula_is_a_form_only_if_the_curves_are_the_same(text, name):
    X, model = {"d": np.linspace(0.2, 9, 40)}, dc.Model.parse(text)
    table = model.table_of(X, noisy(model.predict(X), 0.05))
    with np.errstate(all="ignore"):
        found = standard_form_of(refit_on(model, table, "squared_error", move=False))
    assert (found and found[0]) == name


def test_the_summary_gives_the_parameters_of_a_direct_fit():
    X = {"dose": np.linspace(0.2, 9, 40)}
    y = noisy(207 / (28.4 + X["dose"] ** 3))
    search = dc.SymbolicRegressor(
        max_evaluations=100, starting_formulas=["207/(28.4 + dose**3)"], random_state=0
    )
    summary = search.fit(X, y).summary()
    direct = dc.fit_formula(dc.forms["hill_inhibition"], X, y, loss="squared_error").summary()
    (ic50,) = (line.strip() for line in direct.splitlines() if line.startswith("  IC50"))
    assert "standard form 'hill_inhibition'" in summary and ic50 in summary
