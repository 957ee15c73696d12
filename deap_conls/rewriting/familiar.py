"""Among equal forms, the one that people write. This comes last, since folding would undo it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from ..data.derived import PerLevel
from ..fitting.task import Candidate, Task
from ..runtime.work import clock
from ..trees.building import Expression, call
from ..trees.conditions import IF_ELSE, arguments_of
from ..trees.evaluation import evaluate
from ..trees.nodes import OPERATORS, Column, Constant, Node, Variable, subtree_end
from ..trees.simple_numbers import as_simple
from ..trees.structural_numbers import (
    first_factor,
    holding,
    is_fitted,
    is_per_level,
    offset_of,
    summands,
    term_weights,
)
from .folding import rewrite
from .pieces import with_kink_outside
from .simplifier import Simplifier

_Rule = Callable[[list[Node], Task], Expression | None]
# A familiar form is shown even if its score is worse by this many nats, or by the second if its length differs.
_ALLOWANCE = 6.0
_ALLOWANCE_FOR_OTHER_NODES = 24.0
_NEARLY_ALIKE = 0.2  # as a share of the size
_ROUNDING = 1e-9  # as a share of the largest value
_POLYNOMIAL_PROBES = 7
_LARGEST_EXPONENT = 700  # exp overflows just above it


def _replaced(tree: Sequence[Node], task: Task, name: str, rule: _Rule) -> list[Node]:
    tree = list(tree)
    for position in reversed(range(len(tree))):
        if tree[position].arity and tree[position].name == name:
            end = subtree_end(tree, position)
            if (better := rule(tree[position:end], task)) is not None:
                tree[position:end] = better.tree
    return tree


def _polynomial(tree: Sequence[Node], task: Task, degree: int) -> tuple[Expression, np.ndarray, float] | None:
    """The one variable, and the coefficients about its middle, if the tree is a polynomial of this degree."""
    columns = {node.column for node in tree if isinstance(node, Variable)}
    if len(columns) != 1 or any(
        node.name not in ("add", "sub", "mul", "neg", "square") for node in tree if node.arity
    ):
        return None
    (column,) = columns
    low, high = task.ranges[column.position]
    middle = (low + high) / 2
    steps = np.linspace(-0.5, 0.5, _POLYNOMIAL_PROBES)
    values = evaluate(tree, {column.position: middle + steps * (high - low)}, len(steps))
    if not (high > low and np.isfinite(values).all()):
        return None
    coefficients = np.polynomial.polynomial.polyfit(steps, values, degree)
    is_exact = (
        np.abs(np.polynomial.polynomial.polyval(steps, coefficients) - values).max()
        <= _ROUNDING * np.abs(values).max()
    )
    is_full = abs(coefficients[-1]) > _ROUNDING * np.abs(values).max()
    if not (is_exact and is_full):
        return None
    return Expression([Variable(column)]), coefficients / (high - low) ** np.arange(degree + 1), middle


def _completed_square(tree: list[Node], task: Task) -> Expression | None:
    """exp(a*x - b*x**2) is a bell curve with a centre."""
    if (found := _polynomial(tree[1:], task, 2)) is None or found[1][2] > 0:
        return None
    x, (level, slope, curvature), middle = found
    centre = middle - slope / (2 * curvature)
    height = level - slope**2 / (4 * curvature)
    return (
        math.exp(height) * call("exp", curvature * (x - centre) ** 2)
        if abs(height) < _LARGEST_EXPONENT
        else None
    )


def _halved_angle(tree: list[Node], task: Task) -> Expression | None:
    """The square of a wave is a wave of twice the frequency."""
    if tree[1].name not in ("sin", "cos"):
        return None
    return (0.5 if tree[1].name == "cos" else -0.5) * call("cos", 2.0 * Expression(tree[2:])) + 0.5


def _other_wave(tree: list[Node], task: Task) -> Expression | None:
    """sqrt(1 - cos(x)**2) is sin(x), also where the rows do not show its sign."""
    wave = next((i for i, node in enumerate(tree) if node.name in ("sin", "cos")), None)
    if wave is None:
        return None
    other = call(
        "sin" if tree[wave].name == "cos" else "cos", Expression(tree[wave + 1 : subtree_end(tree, wave)])
    )
    ratios = task.predict(tree) / task.predict(other.tree)
    return float(ratios[0]) * other if np.ptp(ratios) < 1e-6 * abs(ratios[0]) else None


def _from_zero(tree: list[Node], task: Task) -> Expression | None:
    """b/(x + K) is an offset less a saturation x/(x + K). The offset may then prove to be none."""
    if len(tree) > 4 and type(tree[1]) is Constant and tree[2].name == "add" and type(tree[-1]) is Constant:
        height = tree[1].number / tree[-1].number if tree[-1].number > 0 else 0.0
        if height and subtree_end(tree, 3) == len(tree) - 1:
            return (-height * Expression(tree[3:-1])) / Expression(tree[2:]) + height
    return None


def _tied_to_offset(tree: Sequence[Node]) -> list[Node]:
    """a - b*f is a*(1 - f), if a and b are nearly alike."""
    offset = offset_of(tree)
    weights = term_weights(tree)
    if offset is None or len(weights) != 1 or len(summands(tree)) != 2:
        return list(tree)
    size = abs(tree[offset].number)
    weight = weights[0][1]
    if abs(abs(tree[weight].number) / size - 1) > _NEARLY_ALIKE:
        return list(tree)
    signs = [
        Constant(math.copysign(1, n.number), True) if i in (offset, weight) else n for i, n in enumerate(tree)
    ]
    return (size * Expression(signs)).tree


def _one_wave(tree: Sequence[Node], task: Task) -> list[Node]:
    """Terms in the sine and cosine of one angle, or of its double, as a single wave with a phase."""
    if IF_ELSE in tree:  # within a case, an angle need not have a value on every row
        return list(tree)
    for position, node in enumerate(tree):
        if node.name in ("sin", "cos") and sum(other.name in ("sin", "cos") for other in tree) > 1:
            angle = Expression(tree[position + 1 : subtree_end(tree, position)])
            values = task.predict(tree)
            for multiple in (1.0, 2.0):
                turned = multiple * task.predict(angle.tree)
                design = np.column_stack([np.sin(turned), np.cos(turned), np.ones(len(turned))])
                a, b, offset = weights = np.linalg.lstsq(design, values, rcond=None)[0]
                if np.abs(design @ weights - values).max() < _ROUNDING * np.ptp(values):
                    return (
                        math.hypot(a, b) * call("sin", multiple * angle + math.atan2(b, a)) + float(offset)
                    ).tree
    return list(tree)


def other_forms(tree: Sequence[Node], task: Task) -> Iterator[list[Node]]:
    """Forms with the same values, or nearly, that folding does not find. The criterion says whether they are better."""
    forms = [
        _replaced(tree, task, "exp", _completed_square),
        _replaced(tree, task, "square", _halved_angle),
        _replaced(tree, task, "sqrt", _other_wave),
        _replaced(tree, task, "div", _from_zero),
        _tied_to_offset(tree),
        _one_wave(tree, task),
        with_kink_outside(tree, task),
    ]
    return (form for form in forms if form != list(tree))


def fitted_other_forms(tree: Sequence[Node], task: Task, bar: float, deadline: float) -> Iterator[Candidate]:
    """Those that the task allows. The ones that score below `bar` are pruned too."""
    if clock() >= deadline:
        return
    simplifier = Simplifier(task)
    for form in other_forms(tree, task):
        with suppress(ValueError):  # past a formula's limits
            ((fitted, _),) = task.fit([holding(form)], 30)
            best = min(simplifier.fold(form), task.scored(fitted), key=lambda c: c.score)
            if best.score < bar:
                best = simplifier.tidy(best, deadline)
            if task.allows(best.tree):
                yield best


def _width_as_divisor(tree: list[Node], task: Task) -> Expression | None:
    """exp(-(x - 543)**2/72)."""
    if len(tree) > 4 and tree[1].name == "mul" and type(tree[2]) is Constant and tree[3].name == "square":
        rate = tree[2].number
        if -1 < rate < 0 and not as_simple(rate) and tree[4].name in ("add", "sub"):
            return call("exp", call("neg", Expression(tree[3:])) / (-1 / rate))
    return None


def _constant_first(tree: list[Node], task: Task) -> Expression | None:
    """6.1*S/(2.3 + S)."""
    below = subtree_end(tree, 1)
    if (
        tree[below].name == "add"
        and type(tree[-1]) is Constant
        and subtree_end(tree, below + 1) == len(tree) - 1
    ):
        return Expression([*tree[: below + 1], tree[-1], *tree[below + 1 : -1]])
    return None


def _exponents(tree: Sequence[Node]) -> dict[Column, float] | None:
    """Of each variable, if the tree is a multiple of a product of their powers."""
    if not tree[0].arity:
        return {tree[0].column: 1.0} if isinstance(tree[0], Variable) else {}
    name = tree[0].name
    second = subtree_end(tree, 1)
    left = _exponents(tree[1:second])
    if left is not None and name in ("mul", "div") and (right := _exponents(tree[second:])) is not None:
        sign = 1 if name == "mul" else -1
        return {column: left.get(column, 0.0) + sign * right.get(column, 0.0) for column in left | right}
    is_plain_power = name == "pow" and type(tree[second]) is Constant
    power = tree[second].number if is_plain_power else {"square": 2.0, "cube": 3.0, "sqrt": 0.5}.get(name)
    return {column: power * exponent for column, exponent in left.items()} if left and power else None


def _power_of_each(tree: list[Node], task: Task) -> Expression | None:
    """(Re**2*Pr)**0.4 is Re**0.8*Pr**0.4, and so is Re*(Pr/sqrt(Re))**0.4."""
    exponents = _exponents(tree) or {}
    if (
        len(exponents) < 2
        or (tree[0].name != "pow" and sum(isinstance(node, Variable) for node in tree) == len(exponents))
        or min(exponents.values()) <= 0
        or any(map(as_simple, exponents.values()))
        or any(c.position not in task.positive_columns for c in exponents)
    ):
        return None
    factor = float(evaluate(tree, {column.position: np.ones(1) for column in exponents}, 1)[0])
    first, *others = (call("pow", Expression([Variable(c)]), exponent) for c, exponent in exponents.items())
    return reduce(Expression.__mul__, others, first if factor == 1 else factor * first)


def _without_brackets(tree: list[Node], task: Task) -> Expression | None:
    """c*(a*b) is c*a*b."""
    if type(tree[1]) is not Constant or tree[2] is not OPERATORS["mul"]:
        return None
    first = next(i for i in range(2, len(tree)) if tree[i] is not OPERATORS["mul"])
    return Expression([tree[0], *tree[2:first], tree[1], *tree[first:]])


def _small_phase(tree: list[Node], task: Task) -> Expression | None:
    angle = tree[1:]
    if (
        len(angle) > 1
        and type(angle[-1]) is Constant
        and len(angle) - 1 in summands(angle)
        and abs(angle[-1].number) > math.pi
    ):
        return Expression([*tree[:-1], Constant(math.remainder(angle[-1].number, 2 * math.pi))])
    return None


def _size(tree: list[Node], task: Task) -> Expression | None:
    """sqrt(u**2) is abs(u)."""
    size = call("abs", Expression(tree[2:]))
    return (
        size if tree[1] is OPERATORS["square"] and (not task.space or task.space.allows(size.tree)) else None
    )


def _cases_in_order(tree: list[Node], task: Task) -> Expression | None:
    """(a if x < 1 else b) if x < 3 else c is a chain that reads from left to right."""
    is_nested = tree[1].name == "lt" and isinstance(tree[2], Variable) and tree[4:7] == tree[:3]
    if is_nested and type(tree[3]) is type(tree[7]) is Constant and tree[7].number < tree[3].number:
        end = subtree_end(tree, 8)
        rest = [*tree[:4], *tree[end:]]
        return Expression([*tree[4:end], *(_cases_in_order(rest, task) or Expression(rest)).tree])
    return None


def _with_centres(tree: Sequence[Node], task: Task) -> Sequence[Node]:
    """A bell curve shows its centre, also where the expanded exponent is a little cheaper to state."""

    def if_expanded(part: list[Node], task: Task) -> Expression | None:
        return _completed_square(part, task) if sum(isinstance(node, Variable) for node in part) > 1 else None

    centred = _replaced(tree, task, "exp", if_expanded)
    return tree if centred == list(tree) else rewrite(centred, task.positive_columns, expand=False) or tree


def with_factors_in_levels(tree: Sequence[Node]) -> list[Node]:
    """`2*Plot{"a": 3}` is `Plot{"a": 6}`, if those constants stand nowhere else."""
    tree = list(tree)
    uses = Counter(node.column.name for node in tree if is_per_level(node))
    if len(tree) > 2 and tree[0] is OPERATORS["mul"] and is_per_level(tree[1]) and tree[2] == IF_ELSE:
        # Cases that each have a factor share a scale, which the levels' constants can take.
        cases, last = tree[2:], arguments_of(tree[2:])[-1]
        if is_fitted(scale := last[first_factor(last)]):
            unscaled = rewrite((Expression(cases) / scale.number).tree, (), expand=False) or ()
            if 0 < len(unscaled) <= len(cases) and uses[tree[1].column.name] == 1:
                tree[:] = (scale.number * Expression(tree[1:2]) * Expression(unscaled)).tree
    for i in reversed(range(len(tree) - 2)):
        if tree[i] is OPERATORS["mul"] and type(tree[i + 1]) is Constant:
            factor = tree[i + 1].number
            leaf = tree[i + 2]
            if is_per_level(leaf) and uses[leaf.column.name] == 1:
                numbers = {
                    level: float(f"{factor * n:.15g}") for level, n in leaf.column.name.numbers.items()
                }
                name = PerLevel(leaf.column.name.column, numbers)
                tree[i : i + 3] = [Variable(Column(0, name, name))]
    return tree


def familiar(candidate: Candidate, task: Task) -> Candidate:
    tree = _with_centres(candidate.tree, task)
    for name, rule in (
        ("exp", _width_as_divisor),
        ("div", _constant_first),
        ("pow", _power_of_each),
        ("mul", _power_of_each),
        ("mul", _without_brackets),
        ("sqrt", _size),
        ("if_else", _cases_in_order),
        ("sin", _small_phase),
        ("cos", _small_phase),
    ):
        tree = _replaced(tree, task, name, rule)
    if tuple(tree) == candidate.tree or not all(
        math.isfinite(node.number) for node in tree if not node.arity
    ):
        return candidate
    result = task.scored(Simplifier(task).rounded(list(tree)))
    same = result.misfit <= max(candidate.misfit * (1 + 1e-6), task.floor(tree))
    allowance = _ALLOWANCE if len(tree) == len(candidate.tree) else _ALLOWANCE_FOR_OTHER_NODES
    allowed = result.score <= candidate.score + allowance
    return result if same and allowed and task.allows(result.tree) else candidate
