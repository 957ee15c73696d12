"""A C99 function."""

from collections.abc import Sequence
from functools import reduce

import sympy
from sympy.printing.c import C99CodePrinter, known_functions_C99, reserved_words, reserved_words_c99

from ...data.columns import Level, level_key
from ...data.derived import Derived, Filled, Indicator, PerLevel
from ...rewriting.symbolic import to_sympy
from ...trees.nodes import Node
from .code import Arithmetic, check_function_name, derived_identifiers, holds_text, identifiers, legend

_RESERVED = {
    *reserved_words,
    *reserved_words_c99,
    *known_functions_C99,
    *"isnan pow sqrt fabs fmod tgamma lgamma asm typeof bool true false nullptr linux unix i386 math_errhandling".split(),
    *"NAN INFINITY MAXFLOAT NULL alignas alignof constexpr static_assert thread_local".split(),
}
_NOT_A_MACRO = r"(?!M_|FP_|HUGE|MATH_|dc_)[A-Za-z]\w*"
# C's fmin and fmax drop a NaN, where NumPy's pass it on.
_HELPERS = {
    "dc_min": "static double dc_min(double a, double b) { return a < b || a != a ? a : b; }",
    "dc_max": "static double dc_max(double a, double b) { return a > b || a != a ? a : b; }",
    "dc_sign": "static double dc_sign(double a) { return a > 0 ? 1.0 : a < 0 ? -1.0 : a; }",
    "dc_is": 'static int dc_is(const char *a, const char *b) { a = a ? a : ""; '
    "while (*a && *a == *b) a++, b++; return *a == *b; }",
}


class _Printer(Arithmetic, C99CodePrinter):
    square_root, power = "sqrt", "pow"

    def _print_Max(self, e: sympy.Expr) -> str:
        return reduce(lambda a, b: f"dc_{type(e).__name__.lower()}({a}, {b})", map(self._print, e.args))

    _print_Min = _print_Max

    def _print_sign(self, e: sympy.Expr) -> str:
        return f"dc_sign({self._print(e.args[0])})"

    def _print_Abs(self, e: sympy.Expr) -> str:
        return f"fabs({self._print(e.args[0])})"

    def _print_NaN(self, _: sympy.Expr) -> str:
        return "NAN"


def _has_level(argument: str, level: Level, is_text: bool) -> str:
    """A gap is NaN, or for text NULL or the empty string."""
    if not is_text:
        return f"isnan({argument})" if level is None else f"{argument} == {level!r}"
    text = "".join(
        chr(b) if chr(b).isalnum() and b < 128 else f"\\{b:03o}" for b in (level_key(level) or "").encode()
    )
    return f'dc_is({argument}, "{text}")'


def _derived(name: Derived, argument: str, is_text: bool) -> str:
    if isinstance(name, Filled):
        return f"isnan({argument}) ? {name.number!r} : {argument}"
    if isinstance(name, PerLevel):
        cases = (
            f"{_has_level(argument, level, is_text)} ? {n!r} :\n        " for level, n in name.numbers.items()
        )
        return "".join(cases) + "NAN"
    return f"{_has_level(argument, name.level if isinstance(name, Indicator) else None, is_text)} ? 1.0 : 0.0"


def to_c(tree: Sequence[Node], variables: Sequence[str], name: str) -> str:
    check_function_name(name, _RESERVED)
    names = identifiers(variables, _RESERVED, _NOT_A_MACRO)
    derived = derived_identifiers(tree, variables)
    texts = {key.column for key in derived if holds_text(key)}
    expression = to_sympy(
        tree, {key: sympy.Symbol(identifier) for key, identifier in (*names.items(), *derived.items())}
    )
    try:
        body = _Printer({"strict": True, "math_macros": {}}).doprint(expression)
    except NotImplementedError as error:
        raise ValueError(
            f"C's math library lacks a function of this model: {str(error).splitlines()[0]}"
        ) from error
    arguments = [("const char *" if column in texts else "double ") + names[column] for column in names]
    statements = [
        *(
            f"    const double {i} = {_derived(key, names[key.column], key.column in texts)};"
            for key, i in derived.items()
        ),
        f"    return {body};",
    ]
    lines = [
        "#include <math.h>",
        "",
        *(code for helper, code in _HELPERS.items() if helper in "".join(statements)),
        *(f"/* {line} */" for line in legend(names)),
        f"double {name}({', '.join(arguments) or 'void'}) {{",
        *statements,
        "}",
        "",
    ]
    return "\n".join(lines)
