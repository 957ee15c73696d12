"""The outlines that are one step from a fitted one: with another part, with another link, or with less.

What a new part or link would gain is foretold by projection, as if the outline were linear in all that is fitted.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import TypeVar

import numpy as np

from ...runtime.work import charge
from ...trees.building import Expression, variable_of
from ...trees.evaluation import evaluate
from ...trees.nodes import Constant, subtree_end
from .links import Link
from .outline_fits import SECONDS_PER_PRODUCT, OutlineFitter
from .outlines import PRODUCT, SUM, Chain, Outline, Part, chain_of, leaf_at

_SCREENED_TERMS = 6  # of a new part or link
_MOST_SCREENED = 100
T = TypeVar("T")
_SECONDS_PER_VALUE, _SECONDS_PER_SCREEN = 6e-9, 6e-5


def _line_through(x: np.ndarray, y: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """The slope and the offset of y on x."""
    centred = x - shares @ x
    slope = shares @ (centred * y) / (shares @ centred**2)
    return float(slope), float(shares @ (y - slope * x))


class OutlineEdits:
    def __init__(self, fitter: OutlineFitter, outline: Outline, rng: np.random.Generator) -> None:
        self.fitter = fitter
        self.outline = outline
        self.rng = rng
        self.values, self.adjoints, residuals, _ = slopes = fitter.slopes(outline)
        self.tangents = fitter.tangents(slopes)
        self.residuals = self._projected(residuals)
        tree = outline.tree
        self.varying = [i for i, values in enumerate(self.values) if np.ndim(values)]
        self.chain_above: dict[int, Chain | None] = {
            child: chain_of(node)
            for i, node in enumerate(tree)
            if node.arity == 2
            for child in (i + 1, subtree_end(tree, i + 1))
        }

    def _projected(self, changes: np.ndarray) -> np.ndarray:
        """What a refit cannot make up for."""
        charge(_SECONDS_PER_SCREEN + SECONDS_PER_PRODUCT * changes.size * 3 * len(self.tangents))
        return changes - (changes @ self.tangents.T) @ self.tangents

    def _shares(self, i: int) -> np.ndarray:
        """How much node i matters in each row."""
        weights = self.adjoints[i] ** 2
        return weights / weights.sum()

    def _is_inside_a_chain(self, i: int) -> bool:
        chain = chain_of(self.outline.tree[i])
        return chain is not None and chain == self.chain_above.get(i)

    def _variable(self, column: int) -> Expression:
        return variable_of(self.fitter.table.names, column)

    def _by_gain(self, terms: list[np.ndarray]) -> list[int]:
        """Orders groups of new terms, a row for each term, by how much of the residuals they could remove."""
        padded = np.zeros((len(terms), _SCREENED_TERMS, len(self.residuals)))
        for own, group in zip(padded, terms, strict=True):
            own[: len(group)] = group / math.sqrt(group[0] @ group[0] + 1e-300)
        charge(_SECONDS_PER_VALUE * padded.size)
        flat = np.nan_to_num(padded.reshape(-1, len(self.residuals)), copy=False, posinf=0.0, neginf=0.0)
        padded = self._projected(flat).reshape(padded.shape)
        products = padded @ padded.transpose(0, 2, 1) + 1e-12 * np.eye(_SCREENED_TERMS)
        along = padded @ self.residuals
        gains = np.sum(along * np.linalg.solve(products, along[..., None])[..., 0], axis=1)
        return np.argsort(-gains, kind="stable").tolist()

    def _places(self) -> list[tuple[int, Chain]]:
        """Where a term or a factor can go. One for a whole sum or product stands for those of its operands."""
        return [
            (i, chain) for i in self.varying for chain in (SUM, PRODUCT) if self.chain_above.get(i) != chain
        ]

    def _carrier(self, i: int, chain: Chain) -> np.ndarray:
        """What a small new term or factor at node i is multiplied by in the weighted prediction."""
        return self.adjoints[i] * self.values[i] if chain == PRODUCT else self.adjoints[i]

    def _joined(self, i: int, chain: Chain, new: Expression) -> Outline:
        old = self.outline.subtree(i)
        return self.outline.replaced(i, old * new if chain == PRODUCT else old + new)

    def _some(self, edits: list[T]) -> list[T]:
        return [edits[k] for k in self.rng.permutation(len(edits))[:_MOST_SCREENED]]

    def with_a_part(self, columns: Sequence[int]) -> Iterator[Outline]:
        """Best first. A new part is a factor, a term, or a term times another variable."""
        X, edits = self.fitter.table.X, list[tuple[int, Chain, int, int | None]]()
        for (i, chain), column in product(self._places(), columns):
            is_whole_sum = chain == SUM and (not i or chain_of(self.outline.tree[i]) == SUM)
            others = [other for other in columns if other != column and is_whole_sum]
            edits += [(i, chain, column, other) for other in (None, *others)]
        edits = self._some(edits)
        terms = [
            self.fitter.basis(column)[:_SCREENED_TERMS]
            * (self._carrier(i, chain) * (1 if other is None else X[:, other]))
            for i, chain, column, other in edits
        ]
        position = X.shape[1] + len(self.outline.parts)
        for i, chain, column, other in (edits[k] for k in self._by_gain(terms)):
            neutral, new = float(chain == PRODUCT), Expression([leaf_at(position)])
            tree = self._joined(i, chain, new if other is None else new * self._variable(other)).tree
            part = Part(column, np.full(len(X), neutral), [Constant(neutral)])
            yield Outline(tree, self.outline.parts | {position: part})

    def with_a_link(self, columns: Sequence[int]) -> Iterator[Outline]:
        """Best first. A new link goes around a subtree, or is a term or a factor in the product or ratio of two variables."""
        outline, X = self.outline, self.fitter.table.X
        pairs = [(self._variable(a), self._variable(b)) for a, b in combinations(columns, 2)]
        arguments = [argument for a, b in pairs for argument in (a * b, a / b)]
        values = [evaluate(argument.tree, X.T, len(X)) for argument in arguments]
        bases = [self._link_through(u, u).basis(u) for u in values]
        around = [
            i
            for i in self.varying
            if len(outline.columns_in(outline.subtree(i).tree)) > 1
            and not self._is_inside_a_chain(i)
            and not any(isinstance(node, Link) for node in outline.tree[max(i - 1, 0) : i + 1])
        ]
        links = [self._link_through(self.values[i], self.values[i]) for i in around]
        edits = self._some(list(product(self._places(), range(len(arguments)))))
        terms = [link.basis(self.values[i]) * self.adjoints[i] for i, link in zip(around, links, strict=True)]
        terms += [bases[k] * self._carrier(*place) for place, k in edits]
        for k in self._by_gain(terms):
            if k < len(around):
                u = self.values[around[k]]
                link = Link.through(u, u, self.fitter.terms)
                yield outline.replaced(around[k], Expression([link, *outline.subtree(around[k]).tree]))
            else:
                (i, chain), which = edits[k - len(around)]
                link = self._link_through(values[which], np.full(len(X), float(chain == PRODUCT)))
                yield self._joined(i, chain, Expression([link, *arguments[which].tree]))

    def _link_through(self, u: np.ndarray, values: np.ndarray) -> Link:
        return Link.through(u, values, _SCREENED_TERMS)

    def with_less(self) -> Iterator[Outline]:
        """Best first. A subtree becomes a constant, and a part or a call becomes a straight line in its argument."""
        outline, edits = self.outline, []
        for i in self.varying[1:]:
            shares, values = self._shares(i), self.values[i]
            edits.append((i, shares @ values, Expression([Constant(shares @ values)])))
            if part := outline.part_at(outline.tree[i]):
                x, argument = self.fitter.table.X[:, part.column], self._variable(part.column)
            elif outline.tree[i].arity == 1:
                x, argument = self.values[i + 1], outline.subtree(i + 1)
            else:
                continue
            slope, offset = _line_through(x, values, shares)
            edits.append((i, slope * x + offset, slope * argument + offset))
        charge(_SECONDS_PER_SCREEN * len(edits) / 4)
        # The tangents include those of what is removed, so the size of the change itself must tell.
        sizes = [np.linalg.norm((values - self.values[i]) * self.adjoints[i]) for i, values, _ in edits]
        for k in np.argsort(sizes, kind="stable"):
            yield self._with_offsets_above(edits[k][0], outline.replaced(edits[k][0], edits[k][2]))

    def _with_offsets_above(self, i: int, edited: Outline) -> Outline:
        """A part can stand in for the offset of a product around it, as f(x) does in g(x)*(w + f(x))."""
        tree = self.outline.tree
        for above in reversed(range(i) if self.outline.part_at(tree[i]) else ()):
            is_whole_product = chain_of(tree[above]) == PRODUCT and self.chain_above.get(above) is None
            if is_whole_product and subtree_end(tree, above) > i:
                edited = edited.replaced(above, edited.subtree(above) + 0.0)
        return edited
