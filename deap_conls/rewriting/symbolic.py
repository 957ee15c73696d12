"""Trees to and from sympy.

sympy rewrites an expression as it builds it, and that can change its values: exp(x - 800.0)
becomes 3.7e-348*exp(x), and x/x loses its hole. So expressions are built unevaluated, in the
order that sympy itself would give them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cmp_to_key, reduce

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair

from ..trees.conditions import COMPARISONS, IF_ELSE, RELATIONS
from ..trees.functions import Function, find_function
from ..trees.nodes import OPERATORS, Constant, Node, Variable, fold, operator_node
from ..trees.text import is_whole

_CHAINS = {"add": sympy.Add, "sub": sympy.Add, "mul": sympy.Mul, "div": sympy.Mul}
_ORDER = cmp_to_key(sympy.Basic.compare)


def sympy_number(value: float) -> sympy.Expr:
    if not math.isfinite(value):
        return sympy.nan if math.isnan(value) else sympy.oo * int(math.copysign(1, value))
    if abs(value) == math.pi:
        return sympy.pi if value > 0 else -sympy.pi
    if is_whole(value):
        return sympy.Integer(int(value))
    # sympy prints 15 digits unless told that there are more.
    return sympy.Float(value) if float(f"{value:.15g}") == value else sympy.Float(value, 17)


def _combine(operation: type[sympy.Expr], parts: Sequence[sympy.Expr]) -> sympy.Expr:
    flat = [inner for part in parts for inner in operation.make_args(part)]
    numbers = [part for part in flat if part.is_Number]
    others = sorted((part for part in flat if not part.is_Number), key=_ORDER)
    if all(n.is_Rational for n in numbers):
        numbers = [operation(*numbers)]
    elif len(numbers) > 1:
        values = [float(n) for n in numbers]
        merged = sum(values) if operation is sympy.Add else math.prod(values)
        # Moving a number past a large one could lose it, so only products are merged freely.
        if operation is sympy.Mul and 1e-300 < abs(merged) < 1e300:
            numbers = [sympy_number(merged)]
    return operation(*(n for n in numbers if n != operation.identity), *others, evaluate=False)


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    if exponent != -1:
        return sympy.Pow(base, exponent, evaluate=False)
    if base.is_Mul:
        return _combine(sympy.Mul, [_power(factor, exponent) for factor in base.args])
    if base.is_Pow and base.exp.is_Number:
        return base.base if base.exp == -1 else sympy.Pow(base.base, -base.exp, evaluate=False)
    if base.is_Number and base.is_finite and 1e-300 < abs(base) < 1e300:
        return 1 / base if base.is_Rational else sympy_number(1 / float(base))
    return sympy.Pow(base, exponent, evaluate=False)


def _piecewise(*pieces: tuple[sympy.Expr, sympy.Basic]) -> sympy.Expr:
    """sympy's constructors multiply out the pieces within a condition, even when told not to evaluate."""
    pairs = (sympy.Basic.__new__(ExprCondPair, *piece) for piece in pieces)
    return sympy.Basic.__new__(sympy.Piecewise, *pairs)


def _substitute(e: sympy.Expr, arguments: Mapping[sympy.Expr, sympy.Expr]) -> sympy.Expr:
    if not e.args:
        return arguments.get(e, e)
    if e.is_number:
        return e
    if isinstance(e, sympy.Piecewise):
        return _piecewise(*((_substitute(a, arguments), _substitute(b, arguments)) for a, b in e.args))
    parts = [_substitute(part, arguments) for part in e.args]
    if e.is_Add or e.is_Mul:
        return _combine(e.func, parts)
    if e.is_Pow:
        return _power(*parts)
    return e.func(*parts, evaluate=False) if isinstance(e, sympy.Expr | sympy.Rel) else e.func(*parts)


@dataclass
class _Part:
    """A subtree. A sum or product stays a list until it is complete, so that a long one takes linear time."""

    operation: type[sympy.Expr] | None
    operands: list[sympy.Expr]
    value: float | None = None  # if it is constant
    relation: sympy.Basic | None = None  # if it is a comparison

    def expression(self) -> sympy.Expr:
        return _combine(self.operation, self.operands) if self.operation else self.operands[0]


def _conditional(condition: _Part, first: _Part, second: _Part) -> _Part:
    if condition.value is not None:
        return first if condition.value else second
    holds = condition.relation
    if holds is None:
        holds = sympy.Ne(condition.expression(), 0, evaluate=False)
    otherwise = second.expression()
    rest = otherwise.args if isinstance(otherwise, sympy.Piecewise) else [(otherwise, sympy.true)]
    return _Part(None, [_piecewise((first.expression(), holds), *rest)])


def _branch(node: Node, *parts: _Part) -> _Part:
    if node == IF_ELSE:
        return _conditional(*parts)
    values = [part.value for part in parts if part.value is not None]
    # NumPy decides what a constant part is worth: log(-2) is NaN, not complex.
    value = float(node.function(*values)) if len(values) == len(parts) else None
    absorbs_nan = node.name == "pow" or isinstance(node.function.expression, sympy.Piecewise)
    if not absorbs_nan and any(map(math.isnan, values)):
        value = math.nan
    if value is not None:
        is_exact = node.name in ("mul", "div", "sqrt") and not any(
            p.expression().has(sympy.Float) for p in parts
        )
        if not (is_exact and math.isfinite(value)):
            return _Part(None, [sympy_number(value)], value)
    elif node.name in _CHAINS:
        chain = parts[0]
        last = parts[1].expression()
        if chain.operation is not _CHAINS[node.name]:
            chain = _Part(_CHAINS[node.name], [chain.expression()])
        if node.name == "sub":
            last = _combine(sympy.Mul, [sympy.S.NegativeOne, last])
        chain.operands.append(_power(last, sympy.S.NegativeOne) if node.name == "div" else last)
        return chain
    elif node.function in RELATIONS:
        sides = (part.expression() for part in parts)
        relation = sympy.Rel(*sides, RELATIONS[node.function], evaluate=False)
        truth = _piecewise((sympy.S.One, relation), (sympy.S.Zero, sympy.true))
        return _Part(None, [truth], relation=relation)
    arguments = dict(zip(node.function.arguments, (part.expression() for part in parts), strict=True))
    return _Part(None, [_substitute(node.function.expression, arguments)], value)


def to_sympy(tree: Sequence[Node], symbols: Mapping[str, sympy.Expr]) -> sympy.Expr:
    def leaf(node: Node) -> _Part:
        if isinstance(node, Variable):
            return _Part(None, [symbols[node.column.name]])
        return _Part(None, [sympy_number(node.number)], node.number)

    return fold(tree, leaf, _branch).expression()


def _as_fraction(e: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr] | None:
    """sympy has no division, and writes x/2 and 1/x as products and powers."""
    above, below = list[sympy.Expr](), list[sympy.Expr]()
    for factor in sympy.Mul.make_args(e):
        if factor.is_Rational:
            if factor.p != 1:
                above.append(sympy.Integer(factor.p))
            if factor.q != 1:
                below.append(sympy.Integer(factor.q))
        elif factor.is_Pow and factor.exp.is_Rational and factor.exp < 0:
            below.append(
                factor.base if factor.exp == -1 else sympy.Pow(factor.base, -factor.exp, evaluate=False)
            )
        else:
            above.append(factor)
    return (sympy.Mul(*above, evaluate=False), sympy.Mul(*below, evaluate=False)) if below else None


def _from_condition(
    condition: sympy.Basic, leaves: Mapping[sympy.Expr, Node], functions: Mapping[str, Function]
) -> list[Node]:
    """A tree that is 1 where the condition holds, and otherwise 0."""
    if condition.is_Relational:
        sides = (node for side in condition.args for node in from_sympy(side, leaves, functions))
        return [COMPARISONS[condition.rel_op], *sides]
    if isinstance(condition, sympy.ITE):
        return _from_condition(condition.to_nnf(), leaves, functions)
    if not isinstance(condition, sympy.And | sympy.Or):
        raise ValueError(f"A formula has no way to write the condition {condition}.")
    operator = OPERATORS["mul" if isinstance(condition, sympy.And) else "max"]
    parts = [_from_condition(part, leaves, functions) for part in condition.args]
    return reduce(lambda a, b: [operator, *a, *b], parts)


def _from_pieces(
    e: sympy.Piecewise, leaves: Mapping[sympy.Expr, Node], functions: Mapping[str, Function]
) -> list[Node]:
    *pieces, (otherwise, last) = e.args
    if last is not sympy.true:
        raise ValueError(f"A formula has no way to write {e}, whose last condition is not True.")
    if [value for value, _ in e.args] == [1, 0]:
        return _from_condition(pieces[0][1], leaves, functions)
    tree: list[Node] = []
    for value, condition in pieces:
        tree += [
            IF_ELSE,
            *_from_condition(condition, leaves, functions),
            *from_sympy(value, leaves, functions),
        ]
    return tree + from_sympy(otherwise, leaves, functions)


def from_sympy(
    e: sympy.Expr, leaves: Mapping[sympy.Expr, Node], functions: Mapping[str, Function]
) -> list[Node]:
    """Raises ValueError for what no tree can hold."""
    if e in leaves:
        return [leaves[e]]
    if isinstance(e, sympy.Piecewise):
        return _from_pieces(e, leaves, functions)
    if e.is_number:
        if not e.is_real:
            raise ValueError(f"{e} is not a real number.")
        return [Constant(float(e))]
    if isinstance(e, sympy.Heaviside):
        return from_sympy((1 + sympy.sign(e.args[0], evaluate=False)) / 2, leaves, functions)
    if (fraction := _as_fraction(e)) is not None:
        return [
            OPERATORS["div"],
            *(node for part in fraction for node in from_sympy(part, leaves, functions)),
        ]
    if e.is_Mul and e.args[0] == -1:
        return [OPERATORS["neg"], *from_sympy(sympy.Mul(*e.args[1:], evaluate=False), leaves, functions)]
    if e.is_Pow and e.exp is sympy.S.Half:
        return [OPERATORS["sqrt"], *from_sympy(e.base, leaves, functions)]
    parts = [from_sympy(part, leaves, functions) for part in e.args]
    name = type(e).__name__
    if name.lower() in ("add", "mul", "pow", "min", "max", "abs"):
        operator = OPERATORS[name.lower()]
        return [operator, *parts[0]] if name == "Abs" else reduce(lambda a, b: [operator, *a, *b], parts)
    function = functions.get(name) or find_function(name)
    if function.arity != len(parts) or (
        name not in functions and function.expression != e.func(*function.arguments)
    ):
        raise ValueError(f"There is no function that computes {name}.")
    return [operator_node(function, None), *(node for part in parts for node in part)]
