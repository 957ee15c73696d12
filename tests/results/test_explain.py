import numpy as np
import pytest
from helpers import noisy_rows, random_tree, seeds
from hypothesis import given
from matplotlib.figure import Figure
from scipy.special import expit

import deap_conls as dc

parse = dc.Model.parse


def test_impacts(rng):
    X = {"a": rng.normal(size=99), "b": rng.normal(size=99)}
    model = parse("3*a + b")
    y = model.predict(X)
    assert model.variable_impacts(X, y)["b"] == pytest.approx(
        np.mean((X["b"] - np.median(X["b"])) ** 2) / y.var()
    )
    expected = [1, 9 * X["a"].var() / y.var(), 0, 9 * X["a"].var() / y.var(), X["b"].var() / y.var()]
    assert list(model.node_impacts(X, y)["impact"]) == pytest.approx(expected)


@given(seeds)
def test_derivative_matches_finite_differences(seed):
    model = dc.Model.from_individual(*random_tree(seed, max_length=9))
    X, step = np.random.default_rng(seed).uniform(0.2, 1, (10, 2)), np.array([1e-5, 0])
    with np.errstate(all="ignore"):
        coarse, fine = ((model.predict(X + h) - model.predict(X - h)) / (2 * h[0]) for h in (10 * step, step))
        usable = np.isclose(coarse, fine, rtol=1e-5) & (np.abs(model.predict(X)) < 1e3)
    np.testing.assert_allclose(model.derivative("a").predict(X)[usable], fine[usable], rtol=1e-4, atol=1e-6)


def test_the_table_is_true_and_undominated(x):
    y = 1e4 + x + 1e-3 * np.sin(40 * x)
    toolbox = dc.make_toolbox(x, y, ("add", "mul", "sin"), complexity="length", solver="compiled")
    front = dc.eaNSGA2(toolbox.population(n=60), toolbox, 1, 0.25, 8)[1].front
    table = front.to_frame()
    errors = [np.mean((parse(text).predict(x) - y) ** 2) / y.var() for text in table["formula"]]
    assert len(front) > 1 and list(table["train_nmse"]) == pytest.approx(errors, rel=1e-9, abs=1e-25)
    assert (np.diff(errors) < 0).all() and (np.diff(table["length"]) > 0).all()


def test_criteria_and_picking(x, rng):
    y = 2.3 * x + 0.01 * rng.normal(size=20)
    models = [dc.fit_formula(text, {"x": x}, y).model for text in ("a", "a*x", "a*x + b*x**5 + c*x**7")]
    front = dc.Front.from_models(models, {"x": x}, y)
    deviance = 20 * np.log(2 * np.pi * np.e * np.mean((models[1].predict(x) - y) ** 2))
    assert list(front.to_frame().loc[1, ["aic", "bic"]]) == pytest.approx(
        [deviance + 4, deviance + 2 * np.log(20)]
    )
    assert (
        front.pick()
        == front.validate(3 * x, 6.9 * x).pick("validation_nmse")
        == models[1]
        != front.pick("train_nmse")
    )


def test_plots_draw_the_data_on_the_given_axes():
    X, y = noisy_rows()
    toolbox = dc.make_toolbox(X, y, solver="compiled", max_length=15)
    log = dc.eaOffspringSelection(toolbox.population(n=20), toolbox, 1, 0.25, 2, frequencies=True)[1]
    model = parse("x0*x1 + x2", ["x0", "x1", "x2"])

    def draw(plot, *arguments):
        figure = Figure()
        ax = figure.subplots()
        assert plot(*arguments, ax=ax) is ax
        figure.draw_without_rendering()
        return ax

    np.testing.assert_allclose(
        draw(dc.plots.predicted, model, X, y).collections[0].get_offsets(), np.c_[y, model.predict(X)]
    )
    np.testing.assert_allclose(
        draw(dc.plots.residuals, model, X, y).collections[0].get_offsets()[:, 1], y - model.predict(X)
    )
    grid, means = draw(dc.plots.partial_dependence, model, X, "x2").lines[0].get_data()
    np.testing.assert_allclose(means, grid + np.mean(X[:, 0] * X[:, 1]))
    assert len(draw(dc.plots.tree, model, X, y).texts) == 5
    assert len(draw(dc.plots.front, log.front.validate(X, y)).lines) == 2
    for what in ("quality", "lengths", "pressure", "improvement", "symbols", "variables"):
        assert list(draw(dc.plots.history, log, what).lines[0].get_xdata()) == [0, 1, 2]


def test_jupyter_displays(x):
    model = parse("`<b>`/2")
    assert model._repr_latex_().startswith("$") and "<b>" not in model._repr_latex_()
    assert "&lt;b&gt;" in dc.Front.from_models([model], {"<b>": x}, x)._repr_html_()


def test_a_model_of_log_odds_is_explained_by_its_probabilities(rng):
    X = {"x": rng.uniform(-3, 3, 200)}
    y = (rng.random(200) < expit(2 * X["x"])).astype(float)
    model = dc.fit_formula("a*x", X, y, loss="log_loss").model
    probabilities = expit(model.predict(X))
    nmse = np.mean((y - probabilities) ** 2) / y.var()
    without_x = min(
        np.mean((y - expit(typical(model.predict(X)))) ** 2) / y.var() for typical in (np.mean, np.median)
    )
    assert model.node_impacts(X, y)["impact"][0] == pytest.approx(without_x - nmse)
    assert model.simplify(X, y).simplification.nmse_before == pytest.approx(nmse)
    points = dc.plots.predicted(model, X, y, Figure().subplots()).collections[0].get_offsets()
    np.testing.assert_allclose(points[:, 1], probabilities)
