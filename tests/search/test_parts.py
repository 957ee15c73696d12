"""Outlines, and the search for their parts."""

import numpy as np
import pytest

import deap_conls as dc
from deap_conls.data.tables import Table
from deap_conls.fitting.likelihoods import Relative
from deap_conls.fitting.space import search_space
from deap_conls.fitting.task import Task
from deap_conls.search.parts.links import Link
from deap_conls.search.parts.outline_edits import OutlineEdits
from deap_conls.search.parts.outline_fits import OutlineFitter
from deap_conls.search.parts.outlines import Outline
from deap_conls.search.parts.strand import Parts
from deap_conls.search.plan import root_branch
from deap_conls.search.pool_updates import PoolUpdates
from deap_conls.search.problem import Problem
from deap_conls.search.schedule.sequence import Schedule
from deap_conls.search.schedule.storable import Reader, pack, unpack
from deap_conls.trees.evaluation import evaluate
from deap_conls.trees.functions import BUILT_IN

NAMES = ("a", "b", "c")
X = np.random.default_rng(0).uniform(0.5, 3, (300, 3))
FUNCTIONS = [BUILT_IN[name] for name in ("add", "sub", "mul", "div", "exp", "log", "sqrt", "sin")]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def tree_of(text):
    return list(dc.Model.parse(text, NAMES).nodes)


def table_of(law):
    return Table(NAMES, X, dc.Model.parse(law).predict(dict(zip(NAMES, X.T, strict=True))))


@pytest.mark.parametrize(
    ("text", "signature"),
    [
        ("a*exp(-2*b**1.3) + c*sin(c)", "add(f2 mul(f1 x0))"),
        ("sin(a) - 2*(b*c - log(a) + 3) - sqrt(a)", "add(f0 mul(x1 x2))"),
        ("1/(a*b/exp(b)/(c + 1))", "mul(/x0 add(c x2) f1)"),
        ("cos(a**2 - b + a)", "cos(add(c f0 x1))"),
    ],
)
def test_an_outline_gathers_each_variables_operands_and_keeps_the_values(text, signature):
    fitter = OutlineFitter(table_of(text), 18)
    outline = fitter.grouped(Outline(tree_of(text), {}))
    assert outline.signature == signature
    assert evaluate(outline.tree, outline.inputs(X), len(X)) == pytest.approx(fitter.table.y)


def test_a_link_has_the_values_and_slopes_of_the_function_that_it_went_through(rng):
    u = np.exp(rng.normal(size=300))
    link = Link.through(u, np.log(u + 1), 20)
    assert link.on_floats(u) == pytest.approx(np.log(u + 1), abs=1e-7)
    assert link.slope(u, link.basis(u)) == pytest.approx(1 / (u + 1), abs=1e-4)


def test_only_the_laws_outline_leaves_no_misfit():
    fitter = OutlineFitter(table_of("log(1 + log(a*exp(b) + 2 + sin(2*c)))"), 18)
    right, wrong = (
        fitter.fit(fitter.grouped(Outline(tree_of(text), {}), frees_calls=True)).misfit
        for text in ("0.3*log(a*(b**2 + 2) + 1/c + 2) + 0.3", "0.3*log(a + b**2 + 1/c + 2) + 0.3")
    )
    assert right < 1e-9 and wrong > 1e-5


def test_the_first_new_part_is_the_one_that_the_outline_lacks(rng):
    fitter = OutlineFitter(table_of("a*exp(b)*(4 + sin(2*c)) + 9*a**2"), 18)
    start = fitter.fit(fitter.grouped(Outline(tree_of("4*a*exp(b) + 9*a**2"), {})))
    edited = next(OutlineEdits(fitter, start.outline, rng).with_a_part(range(3)))
    assert start.misfit > 1e-3 and fitter.fit(fitter.grouped(edited)).misfit < 1e-14


@pytest.mark.parametrize("loss", ["squared_error", Relative()])
def test_the_strand_alone_mends_imitated_parts_and_can_be_stored_after_every_job(loss):
    table = table_of("sqrt(a*exp(1.3*b) + 2 + sin(2.1*c))")
    problem = Problem([Task(table, loss, search_space(table, FUNCTIONS, 60))])
    start = problem.entering(tree_of("1.1*sqrt(a*(b*b*b + 2.5) + 1.1/c + 3.1)"))

    def jobs(is_stored):
        schedule = Schedule([root_branch(0, [Parts(), PoolUpdates()], starts=[start])], seed=0)
        (root,), scores = schedule.roots, []
        root.spent = 1.0
        while not root.state.is_solved and root.spent < 2 and schedule.step(problem):
            if is_stored:
                schedule = unpack(pack(schedule, ()), (), Reader(NAMES, {}))
            (root,) = schedule.roots
            scores.append((root.spent, root.leader.score))
        assert root.state.is_solved
        return scores

    assert jobs(is_stored=True) == jobs(is_stored=False)
