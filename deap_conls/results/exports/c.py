"""A C99 function."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import sympy
from sympy.printing.c import C99CodePrinter, known_functions_C99, reserved_words, reserved_words_c99

from ...data.derived import Derived, Elapsed, Filled, values_by_level
from ...data.levels import Level, level_key
from ...rewriting.symbolic import to_sympy
from ...trees.nodes import Node
from .code import Arithmetic, check_function_name, derived_identifiers, holds_text, identifiers, legend

# Each also has a version for float and for long double.
_MATH_FUNCTIONS = """acos asin atan atan2 cos sin tan acosh asinh atanh cosh sinh tanh exp exp2 expm1 frexp ilogb ldexp log
log10 log1p log2 logb modf scalbn scalbln cbrt fabs hypot pow sqrt erf erfc lgamma tgamma gamma ceil floor nearbyint rint
lrint llrint round lround llround trunc fmod remainder remquo copysign nan nextafter nexttoward fdim fmax fmin fma""".split()
_RESERVED = {
    *(name + suffix for name in _MATH_FUNCTIONS for suffix in ("", "f", "l")),
    *"isinf isfinite isnormal signbit fpclassify isless isgreater islessequal isgreaterequal islessgreater isunordered".split(),
    *reserved_words,
    *reserved_words_c99,
    *known_functions_C99,
    *"isnan asm typeof bool true false nullptr linux unix i386 math_errhandling".split(),
    *"NAN INFINITY MAXFLOAT NULL alignas alignof constexpr static_assert thread_local".split(),
}
_NOT_A_MACRO = r"(?!M_|FP_|HUGE|MATH_|dc_)[A-Za-z]\w*"
# C's fmin and fmax drop a NaN, where NumPy's pass it on.
_HELPERS = {
    "dc_min": "static double dc_min(double a, double b) { return a < b || a != a ? a : b; }",
    "dc_max": "static double dc_max(double a, double b) { return a > b || a != a ? a : b; }",
    "dc_sign": "static double dc_sign(double a) { return a > 0 ? 1.0 : a < 0 ? -1.0 : a; }",
    "dc_is": r"""/* Whether a is the level b, once it is trimmed and has single, plain spaces. */
static int dc_is(const char *a, const char *b) {
    int has_begun = 0, is_spaced = 0;
    for (a = a ? a : ""; *a; a++) {
        int is_no_break = a[0] == '\302' && a[1] == '\240';
        if (is_no_break || *a == ' ' || (*a >= '\t' && *a <= '\r')) {
            a += is_no_break, is_spaced = has_begun;
        } else {
            if ((is_spaced && *b++ != ' ') || *a != *b++) return 0;
            has_begun = 1, is_spaced = 0;
        }
    }
    return !*b;
}""",
}


class _Printer(Arithmetic, C99CodePrinter):
    square_root, power = "sqrt", "pow"
    choice = "({} ? {} : {})"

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
    if isinstance(name, Elapsed):
        start = (
            float((np.datetime64(name.origin) - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
            if name.origin
            else 0.0
        )
        return f"({argument} - ({start!r})) / {name.seconds!r}"
    numbers, otherwise = values_by_level(name)
    cases = (f"{_has_level(argument, level, is_text)} ? {n!r} :\n        " for level, n in numbers.items())
    return "".join(cases) + ("NAN" if np.isnan(otherwise) else repr(otherwise))


def to_c(tree: Sequence[Node], variables: Sequence[str], name: str) -> str:
    check_function_name(name, {*_RESERVED, "main", "j0", "j1", "jn", "y0", "y1", "yn", *_HELPERS})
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
        *(
            f"/* {names[key.column]} is in seconds{' since 1970-01-01 UTC' if key.origin else ''}. */"
            for key in derived
            if isinstance(key, Elapsed)
        ),
        f"double {name}({', '.join(arguments) or 'void'}) {{",
        *statements,
        "}",
        "",
    ]
    return "\n".join(lines)
