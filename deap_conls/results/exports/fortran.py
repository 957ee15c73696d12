"""A Fortran 2008 function in free form."""

import math
import textwrap
from collections import Counter

import sympy

from ...trees.text import ATOM
from ..formula import Formula
from .code import check_function_name, identifiers
from .languages import COMMON_CALLS, Code, Language
from .statements import routine

_CALLS = COMMON_CALLS | {"Abs": "abs", "gamma": "gamma", "loggamma": "log_gamma"}
# Fortran has no reserved words, but a variable hides the function of its name.
_RESERVED = {
    *_CALLS.values(),
    *"sqrt merge char len trim adjustl wp real32 real64 iso_fortran_env ieee_arithmetic dc_is".split(),
    *"ieee_value ieee_quiet_nan ieee_positive_inf ieee_negative_inf".split(),
}
_NAME = r"(?!(?i:arg)\d+$)[A-Za-z]\w{0,62}"
_WIDTH = 120  # a line may have 132 characters
_IS_LEVEL = """contains
  ! Whether a is the level b, once it is trimmed and has single, plain spaces.
  pure logical function dc_is(a, b)
    character(*), intent(in) :: a, b
    character(len(a) + 1) :: plain
    integer :: i, n
    plain = " "
    n = 1
    do i = 1, len(a)
      if (a(i:i) == char(160) .and. plain(n:n) == char(194)) then
        plain(n:n) = " "
        if (plain(n - 1:n - 1) == " ") n = n - 1
      else if (a(i:i) == " " .or. (a(i:i) >= char(9) .and. a(i:i) <= char(13))) then
        if (plain(n:n) /= " ") n = n + 1
      else
        n = n + 1
        plain(n:n) = a(i:i)
      end if
    end do
    dc_is = plain(2:) == b
  end function dc_is"""


class _Fortran(Language):
    language, choice, square_root, calls = "Fortran", "merge({1}, {2}, {0})", "sqrt", _CALLS
    relations = {"And": ".and.", "Or": ".or.", "!=": "/="}

    def literal(self, digits: str) -> str:
        return f"{digits}_wp"

    def not_finite(self, number: float) -> str:
        kind = "quiet_nan" if math.isnan(number) else "positive_inf" if number > 0 else "negative_inf"
        return f"ieee_value(0.0_wp, ieee_{kind})"

    def _raise(self, base: sympy.Expr, exponent: sympy.Expr) -> str:
        if exponent is sympy.S.Half:
            return super()._raise(base, exponent)
        raised = str(exponent) if exponent.is_Integer and exponent > 0 else self._factor(exponent)
        return f"({self._factor(base)}**{raised})"

    def whole_power(self, base: Code, exponent: int) -> Code | None:
        # A negative base may not be raised to a real number, even a whole one.
        return Code(f"{base.within(ATOM)}**({exponent})", ATOM - 1)

    def has_text(self, argument: str, level: bytes) -> str:
        characters = (f'"{chr(b)}"' if chr(b).isalnum() and b < 128 else f"char({b})" for b in level)
        text = " // ".join(characters).replace('" // "', "") or '""'
        return f"dc_is({argument}, {text})"


def _continued(line: str) -> str:
    """With an ampersand on both sides, a line may break anywhere, even within a name."""
    parts = textwrap.wrap(line, _WIDTH, drop_whitespace=False, break_on_hyphens=False)
    return "&\n    &".join(parts)


def to_fortran(model: Formula, name: str, dtype: object) -> str:
    check_function_name(name, {name} if name.lower() in _RESERVED else (), _NAME)
    # Fortran takes T and t for one name.
    spellings = Counter(own.lower() for own in (*model.variables, name, *_RESERVED))
    names = identifiers(
        model.variables, {own for own in model.variables if spellings[own.lower()] > 1}, _NAME
    )
    code = routine(model, _Fortran, name, names, dtype)
    numbers = [own for own in names.values() if own not in code.texts]
    assignments = [
        *(
            f"if ({when}) {own} = {value}" if when else f"{own} = {value}"
            for own, cases in code.derived.items()
            for value, when in cases
        ),
        *(f"{temporary} = {value}" for temporary, value in code.temporaries.items()),
        f"{name} = {code.result}",
    ]
    needs_ieee = any("ieee_value(" in assignment for assignment in assignments)
    body = [
        f"use, intrinsic :: iso_fortran_env, only: wp => real{32 if code.is_single else 64}",
        *(["use, intrinsic :: ieee_arithmetic"] if needs_ieee else []),
        "implicit none",
        *([f"real(wp), intent(in) :: {', '.join(numbers)}"] if numbers else []),
        *(f"character(*), intent(in) :: {own}" for own in names.values() if own in code.texts),
        f"real(wp) :: {', '.join([name, *code.derived, *code.temporaries])}",
        *assignments,
    ]
    lines = [
        *(f"! {line}" for line in code.comments),
        _continued(f"pure function {name}({', '.join(names.values())})"),
        *(_continued(f"  {line}") for line in body),
        *([_IS_LEVEL] if code.texts else []),
        f"end function {name}",
        "",
    ]
    return "\n".join(lines)
