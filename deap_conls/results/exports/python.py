"""A stand-alone NumPy function."""

import builtins
import keyword
from collections.abc import Sequence
from functools import reduce
from typing import Any

import sympy
from sympy.printing.numpy import SciPyPrinter

from ...trees.nodes import Node
from ...rewriting.symbolic import to_sympy
from .code import Arithmetic, check_function_name, identifiers, legend

_RESERVED = {*keyword.kwlist, *dir(builtins), "numpy", "scipy", "math", "functools"}


class _Printer(Arithmetic, SciPyPrinter):
    square_root, power = "numpy.sqrt", "numpy.power"

    def _print_Max(self, e: Any) -> str:
        name = "numpy.maximum" if isinstance(e, sympy.Max) else "numpy.minimum"
        return reduce(lambda a, b: f"{name}({a}, {b})", map(self._print, e.args))

    _print_Min = _print_Max

    def _print_Infinity(self, number: Any) -> str:
        return str(float(number)).replace("inf", "numpy.inf").replace("nan", "numpy.nan")

    _print_NegativeInfinity = _print_NaN = _print_Infinity


def to_python(tree: Sequence[Node], variables: Sequence[str], name: str) -> str:
    check_function_name(name, _RESERVED)
    names = identifiers(variables, _RESERVED)
    printer = _Printer({"fully_qualified_modules": True, "strict": True})
    body = printer._print(to_sympy(tree, {variable: sympy.Symbol(names[variable]) for variable in variables}))
    modules = sorted({"numpy", *printer.module_imports})
    lines = [
        *(f"# {line}" for line in legend(names)),
        *(f"{argument} = numpy.asarray({argument}, dtype=float)" for argument in names.values()),
        f"return {body}",
    ]
    header = [
        *(f"import {module}" for module in modules),
        "",
        "",
        f"def {name}({', '.join(names.values())}):",
    ]
    return "\n".join([*header, *(f"    {line}" for line in lines), ""])
