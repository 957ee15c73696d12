"""Fast function extraction (thesis 2.3.1, after McConaghy).

The elastic net chooses among fixed bases as its penalty falls. Each support along that path is refitted
by least squares and pruned, which gives a model for every number of bases. For each set of kinds of
bases there are three paths: for sums, for ratios of sums, and for sums with products of bases.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ...data.tables import Table
from ...fitting.selection import Subset, backward_elimination
from ...fitting.shrinkage import Standardized, weighted_sum
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.nodes import OPERATORS, Constant, Node, Nodes
from ...trees.text import as_written
from ..problem import Problem, TaskKey
from ..schedule.storable import storable
from ..schedule.strands import Branch, Job, ProposalContext, Strand
from .ffx_bases import CURVED, HINGE, LINEAR, Basis, products, single_bases
from .records import SECONDS_PER_FIT, Records, is_exact, usable_leader
from .restarts import noise_name

MAX_PRODUCTS = 1000
_KINDS = ((LINEAR,), (LINEAR, CURVED), (LINEAR, HINGE), (LINEAR, CURVED, HINGE))
_PATHS = tuple(product(_KINDS, ("sums", "ratios", "products")))
_L1_RATIO = 0.95
_PENALTIES = np.geomspace(1, 1e-5, 60)[1:]  # as shares of the least one that leaves no basis
# A path ends when its support is this many times the largest model, which pruning then cuts out of it.
_SUPPORT_PER_BASIS = 3
_MOST_SINGLE_BASES = 2000
_MOST_FACTORS = 200  # the bases that products are made of
# A path runs on a sample that fits in memory.
_MOST_CELLS = 20_000_000
_BASES_PER_COLUMN = 20
_FEWEST_ROWS = 500
# Nominal seconds, for each multiplication in the Gram matrix and for each basis at a point of a path.
_SECONDS_PER_PRODUCT = 5e-11
_SECONDS_PER_BASIS = 1e-5


class _Design:
    """Standardized terms: the numerator's bases, and then each basis of the denominator times -y."""

    def __init__(self, table: Table, numerator: Sequence[Basis], denominator: Sequence[Basis] = ()) -> None:
        self.bases = [*numerator, *denominator]
        self._numerators = len(numerator)
        centred = table.y - table.mean(table.y)
        terms = [basis.values for basis in numerator] + [-basis.values * centred for basis in denominator]
        self._standardized = Standardized(np.array(terms), table.y, table.weights)
        self._X = self._standardized.terms.T
        self._y = self._standardized.target
        charge(_SECONDS_PER_PRODUCT * self._X.size * len(terms))
        self._gram = np.ascontiguousarray(self._X.T @ self._X)
        self._moments = self._X.T @ self._y

    def _supports(self, most: int) -> Iterator[np.ndarray]:
        """The bases that the elastic net uses, each time that its falling penalty changes them."""
        from sklearn import config_context
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import enet_path

        largest_penalty = np.abs(self._moments).max() / _L1_RATIO / len(self._y)
        if not largest_penalty:
            return
        weights = np.zeros(len(self.bases))
        previous = np.empty(0, np.intp)
        # It is never used. But None would draw from the global state, and a seed takes as long as a fit.
        random_state = np.random.RandomState(0)
        for penalty in _PENALTIES * largest_penalty:
            charge(SECONDS_PER_FIT + _SECONDS_PER_BASIS * len(self.bases))
            with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
                # Only the support matters, and it settles long before the coefficients do.
                warnings.simplefilter("ignore", ConvergenceWarning)
                path = enet_path(
                    self._X,
                    self._y,
                    l1_ratio=_L1_RATIO,
                    alphas=[penalty],
                    precompute=self._gram,
                    Xy=self._moments,
                    coef_init=weights,
                    check_input=False,
                    max_iter=100,
                    random_state=random_state,
                )
            weights = np.ascontiguousarray(path[1][:, 0])
            support = np.flatnonzero(weights)
            if len(support) > most:
                return
            if not np.array_equal(support, previous):
                yield support
            previous = support

    def follow_path(self, max_bases: int) -> tuple[dict[int, Subset], list[int]]:
        """The best subset of each size, and the bases in the order in which they came in."""
        best: dict[int, Subset] = {}
        entered: list[int] = []
        for support in self._supports(min(_SUPPORT_PER_BASIS * max_bases, max(len(self._y) - 2, 1))):
            entered += support.tolist()
            for subset in backward_elimination(self._gram, self._moments, support):
                size = len(subset.terms)
                if size <= max_bases and (size not in best or subset.error < best[size].error):
                    best[size] = subset
        return best, list(dict.fromkeys(entered))

    def is_ratio(self, subset: Subset) -> bool:
        return bool(subset.terms.max() >= self._numerators)

    def tree(self, subset: Subset) -> list[Node]:
        slopes, offset = self._standardized.coefficients(subset.terms.tolist(), subset.weights)
        trees = [self.bases[i].tree for i in subset.terms]
        if not self.is_ratio(subset):
            return weighted_sum(trees, slopes, offset)
        # y - mean = A - B (y - mean), and so y = A / (B + 1) + mean.
        mean = self._standardized.mean
        is_above = subset.terms < self._numerators
        above = weighted_sum(trees, np.where(is_above, slopes, 0.0), offset - mean)
        below = weighted_sum(trees, np.where(is_above, 0.0, slopes), 1.0)
        below[-1] = Constant(1.0, fixed=True)
        return [OPERATORS["add"], OPERATORS["div"], *above, *below, Constant(mean, fixed=True)]


@storable
class SparseModel(NamedTuple):
    score: float  # among models with as many bases, curved ones must earn their longer description
    misfit: float
    tree: Nodes


def _fitted_models(
    task: Task, design: _Design, subsets: Mapping[int, Subset], best_so_far: Mapping[int, SparseModel]
) -> dict[int, SparseModel]:
    """The subsets, fitted on all rows under the task's loss, where they beat the best so far of their size."""
    models = {}
    for size, subset in subsets.items():
        tree, misfit = task.fit_from_least_squares(design.tree(subset))
        score = task.rough_score(tree, misfit)
        score_to_beat = best_so_far[size].score if size in best_so_far else math.inf
        if score < score_to_beat and (not design.is_ratio(subset) or task.is_bounded(tree)):
            with suppress(ValueError):  # past a formula's limits
                models[size] = SparseModel(score, misfit, as_written(tree))
    return models


def _rows_for_paths(task: Task, leader: Nodes | None, max_products: int) -> Table:
    """Weighted as the likelihood weighs them near the leader."""
    bases = _BASES_PER_COLUMN * len(task.table.names) + max_products
    count = min(len(task.table.y), max(_FEWEST_ROWS, _MOST_CELLS // bases))
    return task.sample(count).linearized(usable_leader(task, leader))


def _most_correlated(bases: list[Basis], rows: Table) -> list[Basis]:
    if len(bases) <= _MOST_SINGLE_BASES:
        return bases
    correlations = np.nan_to_num([abs(np.corrcoef(basis.values, rows.y)[0, 1]) for basis in bases])
    return [bases[i] for i in np.sort(np.argsort(correlations, kind="stable")[-_MOST_SINGLE_BASES:])]


def _max_bases(task: Task) -> int:
    """As many as a formula has room for: each takes a node of its own and one that adds it."""
    assert task.space is not None
    return task.space.max_length // 2


def sparse_linear_models(task: Task) -> list[Nodes]:
    """The first path alone: sums of the columns themselves."""
    rows = _rows_for_paths(task, None, 0)
    bases = _most_correlated(single_bases(rows, linear_only=True), rows)
    records = Records(task)
    if bases:
        design = _Design(rows, bases)
        subsets, _ = design.follow_path(_max_bases(task))
        for size, model in _fitted_models(task, design, subsets, {}).items():
            records.offer(size, model.misfit, model.tree)
    return records.formulas()


class PathResult(NamedTuple):
    models: dict[int, SparseModel]  # by the number of bases
    influential: list[int]
    is_exact: bool


@storable
@dataclass
class FollowPath(Job):
    task_key: TaskKey
    leader: Nodes | None
    path: int
    influential: list[int]  # the bases that the path for sums took in, in their order
    max_bases: int | None
    max_products: int
    best_so_far: dict[int, SparseModel]

    def __call__(self, problem: Problem) -> PathResult:
        task = problem.task(self.task_key)
        kinds, form = _PATHS[self.path]
        rows, singles = problem.cached(
            (FollowPath, self.task_key, self.leader, self.max_products), lambda: self._rows_and_bases(task)
        )
        bases = _most_correlated([basis for basis in singles if basis.kind in kinds], rows)
        if not bases:
            return PathResult({}, [], False)
        design = self._design(form, rows, bases)
        subsets, entered = design.follow_path(self.max_bases or _max_bases(task))
        models = _fitted_models(task, design, subsets, self.best_so_far)
        has_exact_model = any(is_exact(task, model.tree, model.misfit) for model in models.values())
        return PathResult(models, entered if form == "sums" else self.influential, has_exact_model)

    def _rows_and_bases(self, task: Task) -> tuple[Table, list[Basis]]:
        rows = _rows_for_paths(task, self.leader, self.max_products)
        return rows, single_bases(rows)

    def _design(self, form: str, rows: Table, bases: list[Basis]) -> _Design:
        if form == "sums":
            return _Design(rows, bases)
        influential = [bases[i] for i in self.influential]
        if form == "ratios":
            return _Design(rows, influential or bases, influential)
        # A column that matters only in a product has no influence by itself.
        unused = [b for i, b in enumerate(bases) if b.kind == LINEAR and i not in self.influential]
        factors = influential + unused
        return _Design(rows, factors + products(factors[:_MOST_FACTORS], self.max_products))


@storable
@dataclass
class FFX(Strand):
    """Follows one path after another, and starts anew under each kind of noise."""

    max_bases: int | None = None  # by default, what the longest formula has room for
    max_products: int = MAX_PRODUCTS
    models: dict[int, SparseModel] = field(default_factory=dict)  # the best, by the number of bases
    done_under: list[str] = field(default_factory=list)
    next_job: FollowPath | None = None

    def propose(self, context: ProposalContext) -> Job | None:
        branch = context.branch
        if noise_name(branch) not in self.done_under:
            self.done_under.append(noise_name(branch))
            self.models = {}
            leader = branch.leader and branch.leader.tree
            return FollowPath(branch.task_key, leader, 0, [], self.max_bases, self.max_products, {})
        return self.next_job

    def absorb(self, branch: Branch, job: FollowPath, result: PathResult) -> None:
        self.models = self.models | result.models
        branch.waiting |= {f"FFX {size}": model.tree for size, model in result.models.items()}
        branch.is_promising |= result.is_exact
        # A ratio or a product can imitate a short sum, so only an exact sum ends the search.
        has_exact_sum = result.is_exact and _PATHS[job.path][1] == "sums"
        self.next_job = None
        if job.path + 1 < len(_PATHS) and not has_exact_sum:
            self.next_job = replace(
                job, path=job.path + 1, influential=result.influential, best_so_far=self.models
            )
