"""Fast function extraction (thesis 2.3.1, after McConaghy)."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...data.tables import Table, TableLike, make_table
from ...fitting.likelihoods import Loss
from ...fitting.task import Task
from ...results.front import Front, front_of
from ...results.model import model_of
from ...runtime.budget import Budget
from ...runtime.checks import check_count
from ...trees.nodes import OPERATORS, Constant, Node
from .enumeration import Enumeration
from .ffx_bases import CURVED, HINGE, LINEAR, Basis, products, single_bases

_L1_RATIO = 0.95
_PENALTIES = np.geomspace(1, 1e-5, 60)
_MOST_CELLS = 20_000_000
_ADD, _MUL = OPERATORS["add"], OPERATORS["mul"]


class _Design:
    """Standardized columns: the bases, then for a rational form each basis times -y."""

    def __init__(self, table: Table, above: Sequence[Basis], below: Sequence[Basis] = ()) -> None:
        self.bases, self.split = [*above, *below], len(above)
        self.mean, self.deviation = table.target_moments()
        columns = np.array([b.values for b in above] + [-b.values * (table.y - self.mean) for b in below])
        shares = np.ones(len(table.y)) if table.weights is None else table.weights
        roots = np.sqrt(shares / shares.sum())
        self.centres = columns @ roots**2
        columns = (columns - self.centres[:, None]) * roots
        self.norms = np.maximum(np.linalg.norm(columns, axis=1), 1e-300)
        self.X, self.y = (
            np.nan_to_num(columns / self.norms[:, None]).T,
            (table.y - self.mean) / self.deviation * roots,
        )
        self.gram, self.moments = np.ascontiguousarray(self.X.T @ self.X), self.X.T @ self.y

    def supports(self, most: int, run: Enumeration) -> Iterator[np.ndarray]:
        """The bases that the elastic net uses, as its penalty falls."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import enet_path

        coefficients, largest = (
            np.zeros(len(self.bases)),
            np.abs(self.moments).max() / _L1_RATIO / len(self.y),
        )
        for penalty in _PENALTIES[1:] * largest if largest else ():
            with warnings.catch_warnings():
                # Only the support matters, and it settles long before the coefficients do.
                warnings.simplefilter("ignore", ConvergenceWarning)
                path = enet_path(
                    self.X,
                    self.y,
                    l1_ratio=_L1_RATIO,
                    alphas=[penalty],
                    precompute=self.gram,
                    Xy=self.moments,
                    coef_init=coefficients,
                    check_input=False,
                    max_iter=100,
                    random_state=0,  # unused, but None would draw from the global state
                )
            coefficients = np.ascontiguousarray(path[1][:, 0])
            support = np.flatnonzero(coefficients)
            if len(support) > most:
                return
            yield support
            run.spend(1)

    def subsets(self, support: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        """Least squares on the support, then again and again without the basis that matters least."""
        inverse = np.linalg.inv(self.gram[np.ix_(support, support)] + 1e-10 * np.eye(len(support)))
        while len(support):
            coefficients = inverse @ self.moments[support]
            yield (
                support,
                coefficients,
                max(0.0, float(self.y @ self.y - coefficients @ self.moments[support])),
            )
            weakest = int(np.argmin(coefficients**2 / np.diag(inverse)))
            kept = np.arange(len(support)) != weakest
            inverse = (inverse - np.outer(inverse[weakest], inverse[weakest]) / inverse[weakest, weakest])[
                kept
            ][:, kept]
            support = support[kept]

    def tree(self, support: np.ndarray, standardized: np.ndarray) -> list[Node]:
        coefficients = standardized * self.deviation / self.norms[support]
        terms = [
            (i >= self.split, [_MUL, Constant(c), *self.bases[i].tree])
            for i, c in zip(support, coefficients, strict=True)
        ]
        offset = -float(coefficients @ self.centres[support])

        def total(in_divisor: bool, constant: Node) -> list[Node]:
            parts = [term for side, term in terms if side == in_divisor]
            return [_ADD] * len(parts) + [node for part in parts for node in part] + [constant]

        if support.max() < self.split:
            return total(False, Constant(offset + self.mean))
        return [
            _ADD,
            OPERATORS["div"],
            *total(False, Constant(offset)),
            *total(True, Constant(1.0, True)),
            Constant(self.mean, True),
        ]


def _extract(design: _Design, max_bases: int, run: Enumeration) -> list[Basis]:
    """Offers the best model of each size. Returns the bases in the order in which they came in."""
    task = run.task
    best: dict[int, tuple[float, np.ndarray, np.ndarray]] = {}
    order: dict[int, None] = {}
    previous = np.empty(0)
    try:
        for support in design.supports(min(3 * max_bases, max(len(design.y) - 2, 1)), run):
            order |= dict.fromkeys(support.tolist())
            for subset, coefficients, error in (
                () if np.array_equal(support, previous) else design.subsets(support)
            ):
                if len(subset) <= max_bases and error < best.get(len(subset), (np.inf,))[0]:
                    best[len(subset)] = (error, subset, coefficients)
            previous = support
    finally:
        for size, (_, subset, coefficients) in best.items():
            is_rational = subset.max() >= design.split
            tree, misfit = task.fit_from_least_squares(design.tree(subset, coefficients))
            # Among models with as many bases, curved ones must earn their longer description.
            rival = task.rough_score(*run.best[size][::-1]) if size in run.best else np.inf
            if task.rough_score(tree, misfit) < rival and (not is_rational or task.is_bounded(tree)):
                run.best.pop(size, None)
                run.offer(size, misfit, tree)
    return [design.bases[i] for i in order]


def extract_functions(run: Enumeration, max_bases: int, max_products: int, linear_only: bool = False) -> None:
    table = run.table
    # The path runs on a sample that fits in memory, and its models are refitted on all rows.
    rows = min(len(table.y), max(500, _MOST_CELLS // (20 * len(table.names) + max_products)))
    sample = run.linearized(run.task.sample(rows))
    singles = single_bases(sample, linear_only)
    for kinds in (
        [(LINEAR,)]
        if linear_only
        else [(LINEAR,), (LINEAR, CURVED), (LINEAR, HINGE), (LINEAR, CURVED, HINGE)]
    ):
        bases = [basis for basis in singles if basis.kind in kinds]
        if len(bases) > 2000:
            relevance = [abs(np.corrcoef(basis.values, sample.y)[0, 1]) for basis in bases]
            bases = [bases[i] for i in np.sort(np.argsort(np.nan_to_num(relevance), kind="stable")[-2000:])]
        if not bases:
            continue
        influential = _extract(_Design(sample, bases), max_bases, run)
        if linear_only or run.exact_trees():
            return
        _extract(_Design(sample, influential or bases, influential), max_bases, run)
        # A column that matters only in a product has no influence by itself.
        chosen = {id(basis) for basis in influential}
        ranked = influential + [basis for basis in bases if basis.kind == LINEAR and id(basis) not in chosen]
        _extract(_Design(sample, ranked + products(ranked[:200], max_products)), max_bases, run)


def _front(run: Enumeration) -> Front:
    task = run.task
    sized = [
        (0, task.constant()),
        *((size, tree) for size, (_, tree) in sorted(run.best.items(), reverse=True)),
    ]
    counts = {model_of(tree, task): size for size, tree in sized}

    by_nodes = {model.nodes: size for model, size in counts.items()}

    def bases(tree: Sequence[Node]) -> float:
        return by_nodes[tuple(tree)]

    return front_of([task.judge(model.tree_on(task.table)) for model in counts], task, bases)


def searchFFX(
    X: TableLike,
    y: ArrayLike,
    *,
    max_bases: int = 50,
    max_products: int = 1000,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    progress: bool = False,
) -> Front:
    """Sparse sums, and ratios of sums, of fixed basis functions, chosen by the elastic net.

    The result is the same every time, unless `max_time` cuts the search short. Its table has the
    number of `bases` as complexity, and `pick` goes by BIC.
    An evaluation is one point on an elastic-net path.

    Parameters
    ----------
    max_bases
        The most bases in a model.
    max_products
        The most products of two bases that a path may choose from.
    loss, sigma
        As for `CoNLS`. The bases are chosen by weighted least squares, and then fitted under the loss.

    Examples
    --------
    >>> x = np.linspace(1, 5, 40)
    >>> print(f"{searchFFX({'x': x}, 3 * np.log(x) + 2).pick():.6}")
    3*log(x) + 2
    """
    check_count("max_bases", max_bases, 1)
    check_count("max_products", max_products)
    task = Task(make_table(X, y, sample_weight, sigma=sigma), loss)
    with Enumeration(task, Budget(max_time, max_evaluations), progress) as run:
        extract_functions(run, max_bases, max_products)
    return _front(run)
