import os

import numpy as np
import pytest
from helpers import ROOT, noisy_rows, python

import deap_conls as dc
from deap_conls.rewriting.algebra import Algebra
from deap_conls.search.deterministic import pge
from deap_conls.search.deterministic.forms import shape

searches = pytest.mark.parametrize("search", [dc.searchFFX, dc.searchPGE, dc.searchPowerSums])


def test_identical_fronts_across_processes_hash_seeds_and_workers():
    code = """
import os, random, deap_conls as dc
from helpers import noisy_rows
X, y = noisy_rows()
fronts = [dc.searchFFX(X, y, max_bases=6), dc.searchPGE(X, y, max_evaluations=800), dc.searchPowerSums(X, y, max_evaluations=500)]
random.seed(0)
toolbox = dc.make_toolbox(X, y, complexity="recursive", n_jobs=int(os.environ["PYTHONHASHSEED"]))
population = [dc.Model.parse("2*(3*x0) + 4*x0").to_individual(toolbox), *toolbox.population(n=20)]
fronts.append(dc.eaNSGA2(population, toolbox, 1, 0.25, 2)[1].front)
fronts.append(dc.SymbolicRegressor(max_evaluations=1500, n_jobs=int(os.environ["PYTHONHASHSEED"])).fit(X, y).front_)
for front in fronts:
    print(front.to_frame().to_csv())
"""
    first, second = (
        python(code, cwd=ROOT / "tests", env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    )
    assert first == second and first.count("\n") > 25


@pytest.mark.parametrize("name", ["F1", "Keijzer-14"])
def test_pge_recovers(name):
    problem = dc.problems.load(name)
    model = dc.searchPGE(problem.X_test[::7], problem.y_test[::7]).pick()
    assert model.nmse(problem.X_train, problem.y_train) < 1e-18 and model.length < 22


def test_the_canonical_form_ignores_order_and_numbers():
    def canonical(text):
        return shape(Algebra((), False, False).read(dc.Model.parse(text, ["a", "b"]).nodes))

    assert (
        canonical("2*a*b + exp(3*a) + exp(b)")
        == canonical("exp(-a) + 4*exp(2*b) + b*a")
        != canonical("a*a + exp(a) + exp(b)")
    )


def test_the_queue_is_bounded():
    queue = pge.ParetoQueue()
    for i in range(60_000):
        queue.push(i % 400, pge.FittedForm(1 / (1 + i), i, i % 400, (), [], 1, 0))
    assert len(queue.heaps) <= 200 and max(map(len, queue.heaps.values())) <= 120


@pytest.mark.parametrize(
    "law", ["3*a**1.7/b", "a/(0.4 + b**2)", "sqrt(a*b + 7/b)", "2*a*exp(-0.3*b/a)", "a*cos(b) + 2/b"]
)
def test_power_sums_recover(law, rng):
    X, wider = ({name: rng.uniform(1, high, 100) for name in "ab"} for high in (4, 9))
    law = dc.Model.parse(law)
    assert dc.searchPowerSums(X, law.predict(X)).pick().nmse(wider, law.predict(wider)) < 1e-18


@pytest.mark.parametrize(
    ("law", "bases"), [("2*log(a) + 3*abs(b)", 2), ("a*b + 1/a", 2), ("(1 + b)/(2 + a)", 3)]
)
def test_ffx_finds_sparse_forms(law, bases, rng):
    X = {"a": rng.uniform(0.2, 4, 200), "b": rng.uniform(-2, 2, 200), "constant": np.ones(200)}
    table = dc.searchFFX(X, dc.Model.parse(law).predict(X), max_bases=8).to_frame()
    assert table[table["bases"] <= bases]["train_nmse"].min() < 1e-12


@searches
def test_models_seed_a_population(search):
    X, y = noisy_rows()
    front, toolbox = search(X, y, max_evaluations=300), dc.make_toolbox(X, y, solver="compiled")
    log = dc.eaElitist([model.to_individual(toolbox) for model in front], toolbox, 1, 0.25, 0)[1]
    assert 1 - log[0]["best"] <= front.pick("train_nmse").nmse(X, y) + 1e-9


@pytest.mark.parametrize("algorithm", ["ffx", "pge"])
def test_a_search_that_a_callback_stopped_resumes_to_the_unbroken_result(algorithm, tmp_path):
    X, y = noisy_rows()

    def fit(**arguments):
        return dc.SymbolicRegressor(algorithm=algorithm, max_evaluations=1500, **arguments).fit(X, y)

    path = tmp_path / "search.json"
    assert fit(checkpoint=path, callbacks=[lambda run: True]).logbook_.stop_reason == "callback"
    assert fit(checkpoint=path).front_ == fit().front_


@searches
def test_a_constant_target(search, x):
    assert [str(model) for model in search(x, np.full(20, 7.0), max_evaluations=200)] == ["7"]


def test_ffx_picks_no_bases_of_stray_columns(rng):
    X = rng.uniform(1, 2, (100, 30))
    front = dc.searchFFX(X, 5 * X[:, 0] + 0.3 * rng.normal(size=100), max_bases=10, max_products=200)
    assert list(front.pick().variables) == ["x0"]
    assert len(front.pick("bic").variables) > 1


def test_ffx_takes_its_bases_of_a_column_as_it_is_given():
    x = np.linspace(1000, 1030, 60)
    front = dc.searchFFX({"x": x}, (x - 1015) ** 2, max_bases=3)
    # Only a hinge subtracts a number from its column.
    smooth = [str(model) for model in front if "max" not in str(model).lower()]
    assert len(smooth) > 1 and not any("(x - " in text for text in smooth)
