"""A C99 function."""

import math

from sympy.printing.c import known_functions_C99, reserved_words, reserved_words_c99

from ..formula import Formula
from .code import check_function_name, identifiers
from .languages import COMMON_CALLS, Language
from .statements import routine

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
_NOT_A_MACRO = r"(?!M_|FP_|HUGE|MATH_|dc_|DC_)[A-Za-z]\w*"
_IS_LEVEL = r"""#ifndef DC_IS
#define DC_IS
/* Whether a is the level b, once it is trimmed and has single, plain spaces. */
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
}
#endif
"""


class _C(Language):
    language, choice, relations = "C", "({} ? {} : {})", {"And": "&&", "Or": "||"}
    calls = COMMON_CALLS | {"Abs": "fabs", "gamma": "tgamma", "loggamma": "lgamma", "cbrt": "cbrt"}
    calls |= {"floor": "floor", "ceiling": "ceil"}

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype)
        self.suffix = "f" if self.is_single else ""
        self.square_root, self.power = f"sqrt{self.suffix}", f"pow{self.suffix}"

    def literal(self, digits: str) -> str:
        return digits + self.suffix

    def not_finite(self, number: float) -> str:
        return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"

    def call(self, name: str, *arguments: str) -> str:
        return super().call(name + self.suffix, *arguments)

    def is_nan(self, text: str) -> str:
        return f"isnan({text})"

    def has_text(self, argument: str, level: bytes) -> str:
        text = "".join(chr(b) if chr(b).isalnum() and b < 128 else f"\\{b:03o}" for b in level)
        return f'dc_is({argument}, "{text}")'


def to_c(model: Formula, name: str, dtype: object) -> str:
    check_function_name(name, {*_RESERVED, "main", "j0", "j1", "jn", "y0", "y1", "yn", "dc_is"})
    names = identifiers(model.variables, _RESERVED, _NOT_A_MACRO)
    code = routine(model, _C, name, names, dtype)
    real = "float" if code.is_single else "double"
    arguments = [f"const char *{own}" if own in code.texts else f"{real} {own}" for own in names.values()]
    lines = [
        "#include <math.h>",
        "",
        *([_IS_LEVEL] if code.texts else []),
        *(f"/* {line} */" for line in code.comments),
        f"{real} {name}({', '.join(arguments) or 'void'}) {{",
        *(
            f"    if ({when}) {own} = {value};" if when else f"    {real} {own} = {value};"
            for own, cases in code.derived.items()
            for value, when in cases
        ),
        *(f"    const {real} {temporary} = {value};" for temporary, value in code.temporaries.items()),
        f"    return {code.result};",
        "}",
        "",
    ]
    return "\n".join(lines)
