"""A stand-alone NumPy function."""

import builtins
import keyword
import math
from collections.abc import Sequence
from functools import reduce

import sympy
from sympy.printing.numpy import SciPyPrinter

from ...data.derived import Derived, Elapsed, Filled, is_measured, values_by_level
from ...data.levels import MOMENT, level_key
from ...rewriting.symbolic import to_sympy
from ...trees.conditions import IF_ELSE
from ...trees.nodes import Node
from .code import Arithmetic, check_function_name, derived_identifiers, identifiers, inputs_of, legend

_RESERVED = {
    *keyword.kwlist,
    *dir(builtins),
    "numpy",
    "scipy",
    "math",
    "functools",
    "re",
    "level_of",
    "levels_of",
    "times_of",
}
_LEVELS_OF = f"""\
def level_of(cell):
    if not isinstance(cell, str) and str(cell) in ("nan", "None", "<NA>", "NaT"):
        return None
    if numpy.asarray(cell).dtype.kind in "biuf" and float(cell).is_integer():
        return str(int(cell))
    text = " ".join(str(cell).split())
    moment = re.fullmatch(r"{MOMENT}", text)
    return " ".join(filter(None, moment.groups())) if moment else text or None


def levels_of(column):
    cells = numpy.asarray(column, dtype=object if isinstance(column, (list, tuple)) else None)
    return numpy.array([level_of(cell) for cell in cells.ravel()], dtype=object).reshape(cells.shape)
""".splitlines()
_TIMES_OF = """\
def times_of(column, dtype):
    cells = numpy.asarray(column)
    if cells.dtype.kind not in "Mm":
        for cell in cells.ravel().tolist():
            if numpy.asarray(cell).dtype.kind in "biuf" or str(cell).strip().lstrip("+-").isdigit():
                raise ValueError(f"{cell!r} is a plain number, where a date or a duration is needed.")
    return numpy.asarray(column, dtype=dtype)
""".splitlines()


class _Printer(Arithmetic, SciPyPrinter):
    square_root, power = "numpy.sqrt", "numpy.power"
    choice = "numpy.where({}, {}, {})"

    def _print_Max(self, e: sympy.Expr) -> str:
        name = "numpy.maximum" if isinstance(e, sympy.Max) else "numpy.minimum"
        return reduce(lambda a, b: f"{name}({a}, {b})", map(self._print, e.args))

    _print_Min = _print_Max

    def _print_Infinity(self, number: sympy.Expr) -> str:
        return str(float(number)).replace("inf", "numpy.inf").replace("nan", "numpy.nan")

    _print_NegativeInfinity = _print_NaN = _print_Infinity


def _derived(name: Derived, argument: str) -> str:
    if isinstance(name, Filled):
        return f"numpy.where(numpy.isnan({argument}), {name.number!r}, {argument})"
    if isinstance(name, Elapsed):
        since = f'times_of({argument}, "{name.start.dtype}")'
        since = f'({since} - numpy.datetime64("{name.start}"))' if name.origin else since
        return f'{since} / numpy.timedelta64(1, "s") / {name.seconds!r}'
    by_level, otherwise = values_by_level(name)
    numbers = {level_key(level): number for level, number in by_level.items()}
    default = "numpy.nan" if math.isnan(otherwise) else repr(otherwise)
    return f"numpy.vectorize({numbers!a}.get, otypes=[float])(levels_of({argument}), {default})"


def to_python(tree: Sequence[Node], variables: Sequence[str], name: str) -> str:
    check_function_name(name, _RESERVED)
    names = identifiers(variables, _RESERVED)
    derived = derived_identifiers(tree, variables)
    printer = _Printer({"fully_qualified_modules": True, "strict": True})
    symbols = {key: sympy.Symbol(identifier) for key, identifier in (*names.items(), *derived.items())}
    body = printer._print(to_sympy(tree, symbols))
    measured = {key.column if isinstance(key, Filled) else key for key in inputs_of(tree)}
    lines = [
        *(f"# {line}" for line in legend(names)),
        *(
            f"{argument} = numpy.asarray({argument}, dtype=float)"
            for column, argument in names.items()
            if column in measured
        ),
        *(f"{identifier} = {_derived(key, names[key.column])}" for key, identifier in derived.items()),
        # NumPy computes the case that is not taken too, and would warn where that has no value.
        *(
            ['with numpy.errstate(all="ignore"):', f"    return {body}"]
            if IF_ELSE in tree
            else [f"return {body}"]
        ),
    ]
    has_levels = not all(map(is_measured, derived))
    has_times = any(isinstance(key, Elapsed) for key in derived)
    header = [
        *(
            f"import {module}"
            for module in sorted({"numpy", *printer.module_imports, *(["re"] if has_levels else [])})
        ),
        *(["", "", *_LEVELS_OF] if has_levels else []),
        *(["", "", *_TIMES_OF] if has_times else []),
        *("", "", f"def {name}({', '.join(names.values())}):"),
    ]
    return "\n".join([*header, *(f"    {line}" for line in lines), ""])
