"""Users' functions as JSON, so that a stored model opens where they were never defined.

An expression is a nested list, `[name of a sympy function, *arguments]`. Only mathematical
functions are looked up, and nothing is evaluated as code.
"""

import math
from typing import Any

import sympy
import sympy.functions

from ...runtime.storage import Json
from ...trees.functions import MAX_ARITY, Function, check_function_name, formal_arguments, intern_function

_MAX_DEPTH, _MAX_EXPONENT = 50, 10_000
_ATOMS = {
    str(atom): atom
    for atom in (sympy.pi, sympy.E, sympy.EulerGamma, sympy.GoldenRatio, sympy.true, sympy.false)
}
_OPERATIONS: dict[str, type[sympy.Basic]] = {
    operation.__name__: operation
    for operation in (
        *(sympy.Add, sympy.Mul, sympy.Pow, sympy.Mod, sympy.And, sympy.Or, sympy.Not),
        *(sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge, sympy.Eq, sympy.Ne),
        sympy.functions.elementary.piecewise.ExprCondPair,
        *(f for f in vars(sympy.functions).values() if isinstance(f, sympy.FunctionClass)),
    )
}


def write_function(function: Function) -> Json:
    def write(e: sympy.Basic) -> object:
        if e in function.arguments or e in _ATOMS.values():
            return str(e)
        if e.is_Rational:
            return ["Rational", e.p, e.q]
        if e.is_Float:
            return float(e)
        if _OPERATIONS.get(type(e).__name__) is not type(e):
            raise ValueError(f"Cannot store {function.name}: {e} is not one of sympy's own functions.")
        return [type(e).__name__, *map(write, e.args)]

    return {"arity": function.arity, "expression": write(function.expression)}


def read_function(name: str, entry: Json) -> Function:
    check_function_name(name)
    if entry["arity"] not in range(1, MAX_ARITY + 1):
        raise ValueError(f"{name} has {entry['arity']} arguments")
    atoms = _ATOMS | {str(symbol): symbol for symbol in formal_arguments(entry["arity"])}

    def read(item: Any, depth: int) -> sympy.Basic:
        if isinstance(item, str):
            return atoms[item]
        if isinstance(item, float) and math.isfinite(item):
            return sympy.Float(item)
        head, *rest = item
        if head == "Rational" and all(type(n) is int for n in rest):
            return sympy.Rational(*rest)
        if depth > _MAX_DEPTH:
            raise ValueError(f"{name} is nested deeper than {_MAX_DEPTH}")
        arguments = [read(argument, depth + 1) for argument in rest]
        # sympy works out powers and special functions of exact numbers, however long that takes.
        if head not in ("Add", "Mul") and "Than" not in head:
            for number in (argument for argument in arguments if argument.is_Rational):
                if abs(number.p) > _MAX_EXPONENT and head not in ("Min", "Max", "log"):
                    raise ValueError(f"{name} holds a number above {_MAX_EXPONENT} inside {head}")
        return _OPERATIONS[head](*arguments)

    return intern_function(name, entry["arity"], read(entry["expression"], 0))
