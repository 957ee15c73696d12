"""A C99 function."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import sympy
from sympy.printing.c import C99CodePrinter, known_functions_C99, reserved_words, reserved_words_c99

from ...trees.nodes import Node
from ...rewriting.symbolic import to_sympy
from .code import Arithmetic, check_function_name, identifiers, legend

_RESERVED = {
    *reserved_words,
    *reserved_words_c99,
    *known_functions_C99,
    *"pow sqrt fabs fmod tgamma lgamma asm typeof bool true false nullptr linux unix i386 math_errhandling".split(),
    *"NAN INFINITY MAXFLOAT NULL alignas alignof constexpr static_assert thread_local".split(),
}
_NOT_A_MACRO = r"(?!M_|FP_|HUGE|MATH_|dc_)[A-Za-z]\w*"
# C's fmin and fmax drop a NaN, where NumPy's pass it on.
_HELPERS = {
    "dc_min": "static double dc_min(double a, double b) { return a < b || a != a ? a : b; }",
    "dc_max": "static double dc_max(double a, double b) { return a > b || a != a ? a : b; }",
    "dc_sign": "static double dc_sign(double a) { return a > 0 ? 1.0 : a < 0 ? -1.0 : a; }",
}


class _Printer(Arithmetic, C99CodePrinter):
    square_root, power = "sqrt", "pow"

    def _print_Max(self, e: Any) -> str:
        return reduce(lambda a, b: f"dc_{type(e).__name__.lower()}({a}, {b})", map(self._print, e.args))

    _print_Min = _print_Max

    def _print_sign(self, e: Any) -> str:
        return f"dc_sign({self._print(e.args[0])})"

    def _print_Abs(self, e: Any) -> str:
        return f"fabs({self._print(e.args[0])})"

    def _print_NaN(self, _: Any) -> str:
        return "NAN"


def to_c(tree: Sequence[Node], variables: Sequence[str], name: str) -> str:
    check_function_name(name, _RESERVED)
    names = identifiers(variables, _RESERVED, _NOT_A_MACRO)
    expression = to_sympy(tree, {variable: sympy.Symbol(names[variable]) for variable in variables})
    try:
        body = _Printer({"strict": True, "math_macros": {}}).doprint(expression)
    except NotImplementedError as error:
        raise ValueError(
            f"C's math library lacks a function of this model: {str(error).splitlines()[0]}"
        ) from error
    lines = [
        "#include <math.h>",
        "",
        *(code for helper, code in _HELPERS.items() if helper in body),
        *(f"/* {line} */" for line in legend(names)),
        f"double {name}({', '.join(f'double {argument}' for argument in names.values()) or 'void'}) {{",
        f"    return {body};",
        "}",
        "",
    ]
    return "\n".join(lines)
