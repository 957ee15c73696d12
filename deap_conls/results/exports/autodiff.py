"""A formula for JAX and for PyTorch, whose fitted numbers can be trained."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import sympy

from ...data.derived import Derived, Filled
from ...trees.conditions import IF_ELSE
from ...trees.nodes import Constant, Node, Variable, subtree_end
from ...trees.structural_numbers import structural_numbers
from .code import inputs_of

# An array of JAX's or a tensor of PyTorch's, neither of which need be installed.
Array: TypeAlias = Any
NAMES = {"Abs": "abs", "Min": "minimum", "Max": "maximum"} | {
    name: name
    for name in "exp log sin cos tan tanh sinh cosh asin acos atan asinh acosh atanh sign erf erfc".split()
}


_LOGIC = {
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
    sympy.And: operator.and_,
    sympy.Or: operator.or_,
}


def _library(name: str, extra: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f'to_{extra} needs {extra}: pip install "deap_conls[{extra}]".') from error


def _power(base: Array, exponent: Array, where: Callable[..., Array]) -> Array:
    """A root of 0 has an infinite slope, which would make NaN of every constant's gradient. There it counts as flat."""
    is_zero = (base == 0) & (exponent > 0)
    return where(is_zero, 0.0, where(is_zero, 1.0, base) ** exponent)


def _apply(
    e: sympy.Expr, arguments: Mapping[sympy.Expr, Array], functions: Mapping[str, Callable[..., Array]]
) -> Array:
    if e in arguments:
        return arguments[e]
    if e.is_number:
        return int(e) if e.is_Integer else float(e)
    if isinstance(e, sympy.Piecewise):
        return _by_pieces(e, arguments, functions)
    parts = [_apply(part, arguments, functions) for part in e.args]
    if e.is_Relational or isinstance(e, sympy.And | sympy.Or):
        return reduce(_LOGIC[type(e)], parts)
    if e.is_Add or e.is_Mul:
        return sum(parts[1:], parts[0]) if e.is_Add else math.prod(parts)
    if e.is_Pow:
        return (
            parts[0] ** parts[1]
            if e.exp.is_Integer
            else _power(functions["array"](parts[0]), functions["array"](parts[1]), functions["where"])
        )
    function = functions[type(e).__name__]
    parts = [functions["array"](part) for part in parts]
    return reduce(function, parts) if len(parts) > 1 else function(*parts)


def _by_pieces(
    e: sympy.Piecewise, arguments: Mapping[sympy.Expr, Array], functions: Mapping[str, Callable[..., Array]]
) -> Array:
    """A piece gets arguments of 1 where it does not apply, because a pole there would spoil the gradient."""
    array, where = functions["array"], functions["where"]
    result = array(math.nan)
    undecided = array(0.0) == 0
    for value, condition in e.args:
        holds = undecided if condition is sympy.true else _apply(condition, arguments, functions)
        applies, undecided = undecided & holds, undecided & ~holds
        harmless = {symbol: where(applies, argument, 1.0) for symbol, argument in arguments.items()}
        piece = array(float(value)) if value.is_number else _apply(value, harmless, functions)
        result = where(applies, piece, result)
    return result


class TrainableFormula:
    def __init__(self, tree: Sequence[Node], columns: Sequence[str]) -> None:
        for name in inputs_of(tree):
            if isinstance(name, Derived) and not isinstance(name, Filled):
                raise ValueError(
                    f"This export takes numbers only, and the formula uses the levels, gaps or dates of {name.column!r}."
                )
        for node in (node for node in tree if node.arity):
            for part in node.function.expression.atoms(sympy.Function):
                if type(part).__name__ not in (*NAMES, "Piecewise"):
                    raise ValueError(
                        f"This export has no function for {type(part).__name__}, which {node.name} needs."
                    )
        structural = structural_numbers(tree)
        self.tree = tree
        self.columns = list(columns)
        self.trainable = [i for i, node in enumerate(tree) if type(node) is Constant and i not in structural]
        self.numbers = [tree[i].number for i in self.trainable]

    def __call__(self, numbers: Array, X: Array, functions: Mapping[str, Callable[..., Array]]) -> Array:
        if X.ndim != 2 or X.shape[1] != len(self.columns):
            raise ValueError(
                f"X must have a column for each of {', '.join(self.columns[:20])}, but has shape {tuple(X.shape)}."
            )
        slots = {position: k for k, position in enumerate(self.trainable)}
        tree, where = self.tree, functions["where"]

        def leaf(position: int, applies: Array | None) -> Array:
            node = tree[position]
            if isinstance(node, Variable):
                name = node.column.name
                value = X[:, self.columns.index(name.column if isinstance(name, Filled) else name)]
                value = where(value != value, name.number, value) if isinstance(name, Filled) else value
            elif position in slots:
                value = numbers[slots[position]]
            else:
                return functions["array"](node.number)
            # This stops the gradient, which may be NaN, on the rows where the leaf's case is not taken.
            return value if applies is None else where(applies, value, 1.0)

        def conditional(position: int, applies: Array | None) -> Array:
            holds = subtree(position + 1, applies) != 0
            first = subtree_end(tree, position + 1)
            taken = (holds, ~holds) if applies is None else (applies & holds, applies & ~holds)
            return where(holds, subtree(first, taken[0]), subtree(subtree_end(tree, first), taken[1]))

        def subtree(position: int, applies: Array | None) -> Array:
            outside_cases, end = [], subtree_end(tree, position)
            while position < end:
                outside_cases.append(position)
                position = subtree_end(tree, position) if tree[position] == IF_ELSE else position + 1
            stack: list[Array] = []
            for i in reversed(outside_cases):
                if tree[i].arity and tree[i] != IF_ELSE:
                    arguments = {symbol: stack.pop() for symbol in tree[i].function.arguments}
                    stack.append(_apply(tree[i].function.expression, arguments, functions))
                else:
                    stack.append((conditional if tree[i].arity else leaf)(i, applies))
            return stack[0]

        return subtree(0, None) + functions["zeros_like"](X[:, 0])


def to_jax(tree: Sequence[Node], columns: Sequence[str]) -> tuple[Callable[[Array, Array], Array], Array]:
    jnp, special = _library("jax.numpy", "jax"), _library("jax.scipy.special", "jax")
    functions = {
        key: getattr(special if name in ("erf", "erfc") else jnp, name) for key, name in NAMES.items()
    }
    functions |= {"array": jnp.asarray, "where": jnp.where, "zeros_like": jnp.zeros_like}
    formula = TrainableFormula(tree, columns)

    def function(numbers: Array, X: Array) -> Array:
        return formula(numbers, jnp.asarray(X, dtype=float), functions)

    return function, jnp.asarray(formula.numbers, dtype=float)


def to_torch(tree: Sequence[Node], columns: Sequence[str]) -> Array:
    _library("torch", "torch")
    return import_module(".torch_module", __package__).Formula(tree, columns)
