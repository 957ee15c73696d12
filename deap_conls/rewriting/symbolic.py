"""Trees to and from sympy.

sympy rewrites an expression as it builds it, and that can change its values: exp(x - 800.0)
becomes 3.7e-348*exp(x), and x/x loses its hole. So expressions are built unevaluated, in the
order that sympy itself would give them.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cmp_to_key, reduce
from typing import Any

import sympy

from ..trees.evaluation import evaluate
from ..trees.functions import Function, find_function
from ..trees.nodes import OPERATORS, Constant, Node, Variable, operator_node, subtree_end
from ..trees.text import is_whole

_ORDER = cmp_to_key(sympy.Basic.compare)


def _number(value: float) -> sympy.Expr:
    if not math.isfinite(value):
        return sympy.nan if math.isnan(value) else sympy.oo * int(math.copysign(1, value))
    if abs(value) == math.pi:
        return sympy.pi if value > 0 else -sympy.pi
    if is_whole(value):
        return sympy.Integer(int(value))
    # sympy prints 15 digits unless told that there are more.
    return sympy.Float(value) if float(f"{value:.15g}") == value else sympy.Float(value, 17)


def _combine(operation: Any, parts: Sequence[sympy.Expr]) -> sympy.Expr:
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
            numbers = [_number(merged)]
    return operation(*(n for n in numbers if n != operation.identity), *others, evaluate=False)


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    if exponent != -1:
        return sympy.Pow(base, exponent, evaluate=False)
    if base.is_Mul:
        return _combine(sympy.Mul, [_power(factor, exponent) for factor in base.args])
    if base.is_Pow and base.exp.is_Number:
        return base.base if base.exp == -1 else sympy.Pow(base.base, -base.exp, evaluate=False)
    if base.is_Number and base.is_finite and 1e-300 < abs(base) < 1e300:
        return 1 / base if base.is_Rational else _number(1 / float(base))
    return sympy.Pow(base, exponent, evaluate=False)


def _substitute(e: sympy.Expr, arguments: Mapping[sympy.Expr, sympy.Expr]) -> sympy.Expr:
    if not e.args:
        return arguments.get(e, e)
    if e.is_number:
        return e
    parts = [_substitute(part, arguments) for part in e.args]
    if e.is_Add or e.is_Mul:
        return _combine(e.func, parts)
    if e.is_Pow:
        return _power(*parts)
    return e.func(*parts, evaluate=False) if isinstance(e, sympy.Expr) else e.func(*parts)


def to_sympy(tree: Sequence[Node], symbols: Mapping[str, sympy.Symbol]) -> sympy.Expr:
    # Each entry is an expression and whether it is constant.
    stack: list[tuple[sympy.Expr, bool]] = []
    for position in reversed(range(len(tree))):
        node = tree[position]
        if not node.arity:
            is_variable = isinstance(node, Variable)
            stack.append(
                (symbols[node.column.name] if is_variable else _number(node.number), not is_variable)
            )
            continue
        arguments, constants = zip(*(stack.pop() for _ in range(node.arity)), strict=True)
        expression = None
        if all(constants):
            # NumPy decides what a constant part is worth: log(-2) is NaN, not complex.
            value = float(evaluate(tree[position : subtree_end(tree, position)], {}, 1)[0])
            if not (math.isfinite(value) and node.name in ("mul", "div", "sqrt")) or any(
                a.has(sympy.Float) for a in arguments
            ):
                expression = _number(value)
        if expression is None:
            expression = _substitute(
                node.function.expression, dict(zip(node.function.arguments, arguments, strict=True))
            )
        stack.append((expression, all(constants)))
    return stack[0][0]


def from_sympy(
    e: sympy.Expr, leaves: Mapping[sympy.Expr, Node], functions: Mapping[str, Function]
) -> list[Node]:
    """Raises ValueError for what no tree can hold."""
    if e in leaves:
        return [leaves[e]]
    if e.is_number:
        if not e.is_real:
            raise ValueError(f"{e} is not a real number.")
        return [Constant(float(e))]
    if isinstance(e, sympy.Heaviside):
        return from_sympy((1 + sympy.sign(e.args[0], evaluate=False)) / 2, leaves, functions)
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
