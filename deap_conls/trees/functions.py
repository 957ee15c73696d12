"""The functions of a tree, each defined once as a sympy expression."""

import inspect
import keyword
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import TypeVar

import cloudpickle
import numpy as np
import sympy
from numpy.typing import ArrayLike

MAX_ARITY = 8
# Among an estimator's `functions`, this name stands for kinks and jumps.
THRESHOLD = "threshold"
T = TypeVar("T")
ComplexityRule = Callable[..., float]


def formal_arguments(arity: int) -> tuple[sympy.Symbol, ...]:
    return tuple(sympy.symbols(f"u:{arity}", real=True))


class Function:
    """A named expression in its arguments. Values, derivatives and exports all come from it."""

    def __init__(self, name: str, arity: int, expression: sympy.Expr, code: int) -> None:
        self.name = self.__name__ = name
        self.arity = arity
        self.arguments = formal_arguments(arity)
        self.expression = expression
        self.code = code
        self.complexity: ComplexityRule | None = None

    @cached_property
    def partials(self) -> tuple[sympy.Expr, ...]:
        # A jump has no useful slope, so the impulse at it is dropped.
        return tuple(
            self.expression.diff(argument).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
            for argument in self.arguments
        )

    @cached_property
    def on_floats(self) -> Callable[..., np.ndarray]:
        """For NumPy's floats and arrays of them, under the caller's own `errstate`."""
        return numeric_function(self.arguments, self.expression)

    @cached_property
    def slopes(self) -> tuple[Callable[..., np.ndarray], ...]:
        """The partial derivatives, as `on_floats` is the value."""
        return tuple(numeric_function(self.arguments, partial) for partial in self.partials)

    @cached_property
    def has_jumps(self) -> bool:
        jumps = (sympy.Piecewise, sympy.sign, sympy.Heaviside, sympy.floor, sympy.ceiling, sympy.Mod)
        return self.name != "cbrt" and self.expression.has(*jumps)

    def __call__(self, *values: ArrayLike) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.on_floats(*(np.asarray(value, dtype=float) for value in values))

    def __reduce__(self) -> tuple[object, ...]:
        if BUILT_IN.get(self.name) is self:
            return find_function, (self.name,)
        if is_ready_made(self):
            return on_request, (self.name,)
        rule = cloudpickle.dumps(self.complexity)
        return _unpickle, (self.name, self.arity, self.expression, rule)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))}) = {self.expression}"


def numeric_function(arguments: Sequence[sympy.Symbol], expression: sympy.Expr) -> Callable[..., np.ndarray]:
    """The expression as a function of arrays, NaN wherever its value is not real."""
    if all(type(call) in _NUMPY_FUNCTIONS for call in expression.atoms(sympy.Function)):
        return sympy.lambdify(arguments, with_all_digits(expression), [{"select": _select}, np, "numpy"])
    special = sympy.lambdify(arguments, with_all_digits(expression), ["scipy", "numpy"])

    def real_part(*values: ArrayLike) -> np.ndarray:
        result = special(*values)
        return np.where(np.imag(result) == 0, np.real(result), np.nan)

    return real_part


def _select(conditions: Sequence[ArrayLike], choices: Sequence[ArrayLike], default: float) -> np.ndarray:
    """NumPy's `select` in a fifth of the time, with a float for single numbers."""
    result = np.asarray(default)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result[()]


def with_all_digits(expression: sympy.Expr) -> sympy.Expr:
    """sympy prints 15 digits of a float unless it is told that there are more."""
    return expression.xreplace({f: sympy.Float(float(f), 17) for f in expression.atoms(sympy.Float)})


_NUMPY_FUNCTIONS = {
    getattr(sympy, name) for name in "exp log sin cos tan tanh atan asin Abs sign Piecewise".split()
}

# Every function that this process has met, in the order of their codes.
ALL_FUNCTIONS: list[Function] = []
_by_definition: dict[tuple[str, int, sympy.Expr], Function] = {}
_lock = threading.Lock()


def intern_function(name: str, arity: int, expression: sympy.Expr) -> Function:
    """The one Function with this definition, so that functions compare by identity."""
    with _lock:
        key = (name, arity, expression)
        if key not in _by_definition:
            _by_definition[key] = Function(name, arity, expression, len(ALL_FUNCTIONS))
            ALL_FUNCTIONS.append(_by_definition[key])
        return _by_definition[key]


def _unpickle(name: str, arity: int, expression: sympy.Expr, rule: bytes) -> Function:
    function = intern_function(name, arity, expression)
    function.complexity = function.complexity or cloudpickle.loads(rule)
    USER_DEFINED.setdefault(name, function)
    return function


_a, _b = formal_arguments(2)
BUILT_IN = {
    name: intern_function(name, len(expression.free_symbols), expression)
    for name, expression in {
        "add": _a + _b,
        "sub": _a - _b,
        "mul": _a * _b,
        "div": _a / _b,
        "neg": -_a,
        "square": _a**2,
        "cube": _a**3,
        "sqrt": sympy.sqrt(_a),
        "cbrt": sympy.sign(_a) * sympy.Abs(_a) ** sympy.Rational(1, 3),
        "pow": _a**_b,
        "exp": sympy.exp(_a),
        "log": sympy.log(_a),
        "sin": sympy.sin(_a),
        "cos": sympy.cos(_a),
        "tan": sympy.tan(_a),
        "tanh": sympy.tanh(_a),
        "atan": sympy.atan(_a),
        "asin": sympy.asin(_a),
        "abs": sympy.Abs(_a),
        "aq": _a / sympy.sqrt(1 + _b**2),
        "min": sympy.Min(_a, _b, evaluate=False),
        "max": sympy.Max(_a, _b, evaluate=False),
    }.items()
}


def _comparison(relation: type[sympy.Rel]) -> Callable[..., sympy.Expr]:
    return lambda a, b: sympy.Piecewise((1, relation(a, b)), (0, True))


# Known by name, unless the user defines that name.
_ON_REQUEST: dict[str, Callable[..., sympy.Expr]] = {
    "log2": lambda u: sympy.log(u) / sympy.log(2),
    "log10": lambda u: sympy.log(u) / sympy.log(10),
    **{name: getattr(sympy, name) for name in "acos sinh cosh asinh acosh atanh erf erfc sign".split()},
    "log1p": lambda u: sympy.log(1 + u),
    "inv": lambda u: 1 / u,
    "relu": lambda u: sympy.Max(u, 0),
    # Koza's protected functions.
    "protected_div": lambda a, b: sympy.Piecewise((1, sympy.Eq(b, 0)), (a / b, True)),
    "protected_log": lambda u: sympy.Piecewise((0, sympy.Eq(u, 0)), (sympy.log(sympy.Abs(u)), True)),
    "protected_sqrt": lambda u: sympy.sqrt(sympy.Abs(u)),
    **{name.lower(): _comparison(getattr(sympy, name)) for name in ("Lt", "Le", "Gt", "Ge", "Eq", "Ne")},
    "if_else": lambda condition, a, b: sympy.Piecewise((a, sympy.Ne(condition, 0)), (b, True)),
    "cond": lambda condition, a: sympy.Piecewise((a, condition > 0), (0, True)),
}
_SPELLINGS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "^": "pow",
    "**": "pow",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "analytic_quotient": "aq",
    # PySR's names.
    "plus": "add",
    "mult": "mul",
    "less": "lt",
    "greater": "gt",
}
USER_DEFINED: dict[str, Function] = {}
# The callables of users' own DEAP sets, and the functions that they were declared to compute.
DECLARED: list[tuple[object, Function]] = []


@cache
def on_request(name: str) -> Function:
    build = _ON_REQUEST[name]
    arity = 1 if isinstance(build, sympy.FunctionClass) else build.__code__.co_argcount
    return intern_function(name, arity, build(*formal_arguments(arity)))


def ready_made_functions() -> list[Function]:
    return [*BUILT_IN.values(), *map(on_request, _ON_REQUEST)]


def is_ready_made(function: Function) -> bool:
    """Whether it is one of ours, and not one that a user defined."""
    name = function.name
    return BUILT_IN.get(name) is function or (name in _ON_REQUEST and on_request(name) is function)


def _meant_by(name: str) -> str:
    return name if name in USER_DEFINED else _SPELLINGS.get(name, name)


def by_function_name(settings: Mapping[str, T] | None) -> dict[str, T]:
    """The same settings, with names such as "pow" in place of symbols such as "^"."""
    return {_meant_by(name): value for name, value in (settings or {}).items()}


def find_function(function: str | Function) -> Function:
    if isinstance(function, Function):
        return function
    known = BUILT_IN | USER_DEFINED
    name = _meant_by(function) if isinstance(function, str) else function
    if isinstance(name, str) and name not in known and name in _ON_REQUEST:
        return on_request(name)
    if name == THRESHOLD:
        raise ValueError(
            f'"{THRESHOLD}" is a search of the estimators, and no single function. Use "min" and "max" for kinks here.'
        )
    if not isinstance(name, str) or name not in known:
        raise ValueError(
            f"Unknown function {function!r}. Choose from {', '.join(known | _ON_REQUEST)}, "
            "or add your own with define_function."
        )
    return known[name]


def listed_functions(functions: Iterable[str | Function]) -> list[str | Function]:
    """From a list, or from one text with commas between the names."""
    entries = functions.split(",") if isinstance(functions, str) else functions
    return [entry.strip() if isinstance(entry, str) else entry for entry in entries]


def check_function_name(name: object) -> None:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise ValueError(f"A function's name must be an ASCII identifier, not {name!r}.")
    if keyword.iskeyword(name) or name in (*BUILT_IN, "pi", "constant", "variable", THRESHOLD):
        raise ValueError(f"The name {name!r} is taken; give your function another.")


def define_function(
    name: str,
    expression: sympy.Expr | Callable[..., sympy.Expr],
    *,
    complexity: ComplexityRule | None = None,
    implements: Callable[..., object] | None = None,
) -> Function:
    """Define a function of your own for searches, fits, formulas and exports.

    Its values, its derivatives and its exports all follow from one sympy expression.

    Parameters
    ----------
    name
        The name by which `functions` and formulas refer to it. It must be an ASCII identifier, and not that
        of a basic function such as `exp`. A primitive of this name in a DEAP set of your own is taken to
        compute it, if their values agree.
    expression
        A callable that builds a sympy expression from its arguments, or a sympy expression whose symbols
        become the arguments in alphabetical order. There may be 1 to 8 arguments, and sympy must be able to
        differentiate it.
    complexity
        Its rule in `complexity.recursive`, as a function of the complexity of each argument. The default is 2
        to the power of their sum.
    implements
        A callable in a DEAP set of your own that computes this function under another name. If their values
        differ, a warning says where, and the callable is used as it is.

    Returns
    -------
    callable
        The function, which takes numbers or arrays, and can stand in `functions` in place of its name.

    Examples
    --------
    >>> gauss = define_function("gauss", lambda u: sympy.exp(-u**2))
    >>> float(gauss(0))
    1.0
    """
    if isinstance(expression, sympy.Lambda):
        arity = len(expression.variables)
        build = expression
    elif isinstance(expression, sympy.Expr):
        symbols = sorted(expression.free_symbols, key=str)
        arity = len(symbols)
        build = sympy.Lambda(tuple(symbols), expression)
    elif isinstance(expression, sympy.FunctionClass) and expression.nargs.is_FiniteSet:
        arity = int(min(expression.nargs))
        build = expression
    elif callable(expression):
        parameters = inspect.signature(expression).parameters.values()
        arity = sum(p.default is p.empty for p in parameters)
        build = expression
    else:
        raise TypeError(f"Define {name} with sympy, as in `lambda u: sympy.exp(-u**2)`.")
    if not 1 <= arity <= MAX_ARITY:
        raise ValueError(f"{name} has {arity} arguments; a function takes 1 to {MAX_ARITY}.")
    arguments = formal_arguments(arity)
    try:
        body = build(*arguments)
    except (TypeError, AttributeError) as error:
        raise TypeError(f"Build {name} from sympy's functions, not math's or NumPy's.") from error
    if not isinstance(body, sympy.Expr) or body.free_symbols != set(arguments):
        raise ValueError(f"{name} must be a sympy expression in all its arguments and no others.")
    if name in BUILT_IN and BUILT_IN[name].expression == body:
        return BUILT_IN[name]
    check_function_name(name)
    if any(body.diff(argument).has(sympy.Derivative) for argument in arguments):
        raise ValueError(f"sympy cannot differentiate {name} = {body}.")
    function = USER_DEFINED[name] = intern_function(name, arity, body)
    function.complexity = complexity
    if implements is not None:
        DECLARED.append((implements, function))
    return function
