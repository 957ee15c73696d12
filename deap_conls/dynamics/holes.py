"""Equations with holes, such as `a*x - f(x)*y`. A state of which nothing is known has one hole for its whole rate."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data.derived import Derived
from ..fitting.covariance import covariance_of
from ..knowledge.template import MAX_HOLES
from ..rewriting.folding import folded
from ..runtime.listing import unused_names
from ..trees.building import Expression, variable_of
from ..trees.conditions import arguments_of
from ..trees.evaluation import evaluate
from ..trees.nodes import Column, Constant, Node, Nodes, Variable
from ..trees.parsing import Hole, parse
from ..trees.text import as_written
from .equations import Equations, Layout
from .fitted import with_values
from .known_systems import with_primes_quoted
from .series import Series
from .shooting import Shooting
from .starts import best_fit
from .terms import monomials

# A formula for each hole, in the names of its arguments, and a number for each constant of the template.
Parts = Mapping[str, Nodes]
_ROUGH = 1e-6  # the tolerance of the integration while the holes are polynomials
_STEPS_FOR_A_DEGREE = 15


def parameter(name: str) -> Variable:
    return Variable(Column(0, name, name))


def with_numbers(tree: Sequence[Node], values: Mapping[str, float]) -> Nodes:
    return tuple(
        Constant(values[n.column.name]) if isinstance(n, Variable) and n.column.name in values else n
        for n in tree
    )


class Outline:
    """What is known of a system. A hole that stands in several places is one function."""

    def __init__(self, template: Mapping[str, str], layout: Layout) -> None:
        self.layout, columns = layout, layout.columns[:-1]
        known = {state: parse(with_primes_quoted(text), holes=True)[0] for state, text in template.items()}
        used = [n.column.name for tree in known.values() for n in tree if isinstance(n, Variable)]
        self.constants = [name for name in dict.fromkeys(used) if name not in layout.columns]
        for name in self.constants:
            if isinstance(name, Derived) or name.endswith("'"):
                raise ValueError(f"The template uses {name}, which is no state, input or constant.")
        everything = [variable_of(columns, i).tree[0] for i in range(len(columns))]
        self.equations = {
            s: known.get(s, [Hole(f"{s}'", len(columns)), *everything]) for s in layout.modelled
        }
        # By hole: the arguments of each place where it stands, and what its formula calls them.
        self.calls: dict[str, list[list[Sequence[Node]]]] = {}
        for tree in self.equations.values():
            for position, node in enumerate(tree):
                if isinstance(node, Hole):
                    self.calls.setdefault(node.name, []).append(list(arguments_of(tree[position:])))
        self.names = {hole: self._argument_names(hole) for hole in self.calls}
        if len(self.calls) > MAX_HOLES + len(layout.modelled) - len(known):
            raise ValueError(f"The template has too many holes; the limit is {MAX_HOLES}.")

    def _argument_names(self, hole: str) -> tuple[str, ...]:
        first, *others = calls = self.calls[hole]
        if hole in self.constants or not first or any(len(other) != len(first) for other in others):
            raise ValueError(
                f"In the template, {hole} must be a hole with the same number of arguments each time."
            )
        for node in (node for arguments in calls for argument in arguments for node in argument):
            name = node.column.name if isinstance(node, Variable) else node.name
            if isinstance(node, Hole) or name in self.constants:
                raise ValueError(
                    f"In the template, the arguments of {hole} may hold only states, inputs, the time and numbers, "
                    f"and {name!r} is none of these."
                )
        plain = dict.fromkeys(a[0].column.name for a in first if isinstance(a[0], Variable))
        spare = unused_names("u", self.constants)
        return tuple(plain) if len(plain) == len(first) else tuple(next(spare) for _ in first)

    def parameter_names(self) -> Iterator[str]:
        return unused_names("c", [*self.layout.columns, *self.constants])

    def filled(self, parts: Mapping[str, Sequence[Node]]) -> dict[str, list[Node]]:
        """Each state's equation. A constant that is not among the parts stays a name."""

        def fill(tree: Sequence[Node]) -> Iterator[Node]:
            node = tree[0]
            if isinstance(node, Hole):
                arguments = dict(zip(self.names[node.name], arguments_of(tree), strict=True))
                for own in parts[node.name]:
                    yield from arguments.get(own.column.name, [own]) if isinstance(own, Variable) else [own]
            elif isinstance(node, Variable) and node.column.name in self.constants:
                yield from parts.get(node.column.name, [node])
            else:
                yield node
                for argument in arguments_of(tree):
                    yield from fill(argument)

        return {state: list(as_written(list(fill(tree)))) for state, tree in self.equations.items()}


class Sketch(NamedTuple):
    """A hole's values along the trajectories, as a table for the search."""

    columns: dict[str, np.ndarray]
    values: np.ndarray
    errors: np.ndarray
    share: float  # of the rows that are as good as independent


class PolynomialHoles:
    """Fits the template with a polynomial in each hole, which also shows the states that are not measured."""

    def __init__(self, outline: Outline, runs: Sequence[Series], fixed: np.ndarray) -> None:
        self.outline, self.runs, self.fixed = outline, runs, fixed
        unused = outline.parameter_names()
        # A hole of more arguments has more terms of each degree, so it gets a lower one.
        self._terms = {
            hole: {term: next(unused) for term in monomials(own, max(5 - len(own), 2))}
            for hole, own in outline.names.items()
        }
        self.fillings: list[Parts] = []
        # With all states measured, the integral form finds any number of constants. Otherwise they are
        # guessed, so there must be few, and each degree goes on from the one below.
        is_measured = (
            not np.isnan(np.vstack([r.states for r in runs]))[:, : len(outline.equations)].all(0).any()
        )
        guessed = (3,) if is_measured else (0, 1)
        values, starts = dict[str, float](), fixed
        for degree in range(guessed[0], 5) if outline.names else guessed[:1]:
            parts, self.shooting = self._with_degree(degree)
            names, regression = self.shooting.equations.parameters, self.shooting.regression
            if values and len(names) + np.isnan(fixed).sum() > regression.count / 2:
                break
            fits = []
            if values:
                start = self.shooting.unknowns(np.array([values.get(name, 0.0) for name in names]), starts)
                fits.append(regression.descend(start, _STEPS_FOR_A_DEGREE, 1e-4)[0])
            if degree in guessed:
                fits.append(best_fit(self.shooting, np.full(len(names), np.nan), has_rates=False).values)
            unknowns = min(fits, key=regression.nats)
            values, starts = dict(zip(names, unknowns.tolist(), strict=False)), self.shooting.starts(unknowns)
            self.fillings.append({part: folded(with_numbers(tree, values)) for part, tree in parts.items()})
            self._best = self.shooting, unknowns
        self.states = self._best[0].simulated(self._best[1])[:, :, 0]

    def _with_degree(self, degree: int) -> tuple[dict[str, list[Node]], Shooting]:
        parts: dict[str, list[Node]] = {name: [parameter(name)] for name in self.outline.constants}
        names = list(parts)
        for hole, terms in self._terms.items():
            own = list(terms.items())[: len(monomials(self.outline.names[hole], degree))]
            first, *rest = (Expression([parameter(name)]) * Expression(term) for term, name in own)
            parts[hole] = sum(rest, first).tree
            names += [name for _, name in own]
        equations = Equations(self.outline.filled(parts), self.outline.layout, names)
        return parts, Shooting(equations, self.runs, self.fixed, "by_state", None, _ROUGH)

    def sketch(self, hole: str) -> Sketch:
        (shooting, unknowns), layout = self._best, self.outline.layout
        given = np.vstack([np.column_stack([run.inputs, run.times]) for run in self.runs])
        rows = np.column_stack([self.states, given]).T
        arguments = np.hstack(
            [
                [evaluate(with_values(argument, {}, layout), rows, rows.shape[1]) for argument in call]
                for call in self.outline.calls[hole]
            ]
        )
        names = shooting.equations.parameters
        places = {term: names.index(name) for term, name in self._terms[hole].items() if name in names}
        terms = np.transpose([evaluate(term, arguments, arguments.shape[1]) for term in places])
        own, regression = list(places.values()), shooting.regression
        factor = covariance_of(regression.in_deviations(unknowns)[1], regression.accuracy).factor
        return Sketch(
            dict(zip(self.outline.names[hole], arguments, strict=True)),
            terms @ unknowns[own],
            np.linalg.norm(terms @ factor[own], axis=1),
            min(1.0, 3 * len(own) / len(terms)),
        )
