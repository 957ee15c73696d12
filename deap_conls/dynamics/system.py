"""A system of differential equations: its text, exports, storage and simulation."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import sympy
from numpy.typing import ArrayLike

from ..data.columns import numeric_column
from ..data.tables import split_columns
from ..results.exports.latex import to_latex
from ..results.exports.latex_names import symbols_for
from ..results.model import Model
from ..results.storage.models import read_model, write_model
from ..runtime.storage import PathLike, damaged, read_document, write_document
from ..trees.text import quote
from .equations import Equations, Inputs, Layout, check_order, interpolated
from .series import as_names

if TYPE_CHECKING:
    import pandas as pd

FORMAT, VERSION = "system", 1
# A state has blown up beyond this many times its start or its training range.
_BLOW_UP = 1e12
_MOST_STEPS, _STEPS_PER_TIME = 100_000, 50
# By name: a number, a function of time, or a value for each time. A table may have times of its own.
GivenInputs = Mapping[str, "ArrayLike | Callable[[float], float]"]


def derivative_in_latex(state: str, layout: Layout) -> str:
    symbols, power = symbols_for([state, layout.time]), "^{2}" if layout.order == 2 else ""
    return rf"\frac{{d{power}{symbols[state]}}}{{d{symbols[layout.time]}{power}}}"


class System(Mapping[str, Model]):
    """Maps each state to the `Model` of its derivative. With `order=2` that is the second one, in `x` and `x'`.

    >>> system = System({"x": "-0.5*x"})
    >>> system.simulate({"x": 4}, [0, 2])["x"].round(4).tolist()
    [4.0, 1.4715]
    """

    def __init__(
        self, models: Mapping[str, Model | str], time: str = "t", inputs: Sequence[str] = (), order: int = 1
    ) -> None:
        check_order(order)
        self._models = {
            str(name): m if isinstance(m, Model) else Model.parse(m) for name, m in models.items()
        }
        self._layout = Layout(tuple(self._models), time, as_names(inputs), order)
        self.time, self.inputs, self.order = self._layout[1:]
        for state, model in self._models.items():
            if unknown := [name for name in model.schema.inputs if name not in self._layout.columns]:
                raise ValueError(
                    f"The equation of {state} uses {unknown[0]}, which has no equation and is no input."
                )

    def __getitem__(self, state: str) -> Model:
        return self._models[state]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __format__(self, specification: str) -> str:
        primes = "'" * self.order
        return "\n".join(f"{quote(state)}{primes} = {model:{specification}}" for state, model in self.items())

    def __repr__(self) -> str:
        return format(self, "")

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.to_latex()}$"

    def to_sympy(self) -> list[sympy.Eq]:
        """An equation for each state, in functions of the time, as `sympy.dsolve` takes them."""
        t = sympy.Symbol(self.time)
        functions = {name: sympy.Function(name)(t) for name in (*self, *self.inputs)}
        functions |= {f"{name}'": functions[name].diff(t) for name in self if self.order == 2}
        places = {sympy.Symbol(name): function for name, function in functions.items()}
        return [
            sympy.Eq(functions[name].diff(t, self.order), model.to_sympy().xreplace(places))
            for name, model in self.items()
        ]

    def to_latex(self, digits: int | None = None) -> str:
        """The equations, aligned, for math mode."""
        lines = (
            f"{derivative_in_latex(name, self._layout)} &= {to_latex(m.nodes, self._layout.columns, digits)}"
            for name, m in self.items()
        )
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def to_function(self, inputs: GivenInputs | None = None) -> Callable[[float, np.ndarray], np.ndarray]:
        """`f(t, y)` for `scipy.integrate.solve_ivp`. y has the states in order, and then any velocities."""
        rates = self._equations().rates(self._inputs(inputs, None))
        return lambda t, y: rates(float(t), np.asarray(y, float))

    def _equations(self) -> Equations:
        return Equations({name: model.nodes for name, model in self.items()}, self._layout)

    def _inputs(self, given: GivenInputs | None, times: np.ndarray | None) -> Inputs:
        raw, parts = {} if given is None else split_columns(given)[0], []
        times = numeric_column(raw[self.time], f"Column {self.time!r}") if self.time in raw else times
        used = {name for model in self.values() for name in model.variables}
        for name in self.inputs:
            if name not in raw and name in used:
                raise ValueError(
                    f"The input {name!r} is missing. Pass inputs={{{name!r}: ...}}, with a number, a function or values."
                )
            parts.append(_as_function(name, raw.get(name, 0.0), times))
        return lambda t: [part(t) for part in parts]

    def _start(self, start: "Mapping[str, float] | ArrayLike") -> np.ndarray:
        states = self._layout.states
        if hasattr(start, "keys"):
            if missing := [name for name in states if name not in start]:  # type: ignore[operator]
                raise ValueError(f"start has no value for {missing[0]}.")
            start = np.array([start[name] for name in states], object)  # type: ignore[index, call-overload]
        if len(first := numeric_column(np.atleast_1d(np.asarray(start, dtype=object)), "start")) != len(
            states
        ):
            raise ValueError(f"start needs a value for each of {', '.join(states)}.")
        return first

    def simulate(
        self, start: "Mapping[str, float] | ArrayLike", times: ArrayLike, inputs: GivenInputs | None = None
    ) -> "pd.DataFrame":
        """The states at these times, from `start` at the first; the times are the index.

        Each input is a number, a function of time, or has a value for each time, with straight lines between.
        At a blow-up it stops with a warning. The later rows are NaN, and `attrs["stopped_at"]` has the time.
        """
        import pandas as pd
        from scipy.integrate import LSODA

        first, times = self._start(start), numeric_column(np.atleast_1d(times), "times")
        if not len(times) or not (np.diff(times) > 0).all():
            raise ValueError("times must rise from one to the next.")
        ranges = {name: np.abs(span).max() for model in self.values() for name, span in model.ranges.items()}
        sizes = np.maximum(np.abs(first), [ranges.get(name, 0.0) for name in self._layout.states])
        sizes, rates = (
            np.where(sizes > 0, sizes, sizes.max() or 1.0),
            self._equations().rates(self._inputs(inputs, times)),
        )
        states, done, cause = np.full((len(times), len(first)), np.nan), 1, "it needs too many steps"
        longest = np.diff(times).max(initial=0.0) or np.inf if self.inputs else np.inf
        states[0], solver = (
            first,
            LSODA(rates, times[0], first, times[-1], rtol=1e-9, atol=1e-12 * sizes, max_step=longest),
        )
        with warnings.catch_warnings(action="ignore"):
            for _ in range(_MOST_STEPS + _STEPS_PER_TIME * len(times) if len(times) > 1 else 0):
                reached = solver.t
                solver.step()
                if (
                    solver.status == "failed"
                    or solver.t == reached
                    or not (np.abs(solver.y) < _BLOW_UP * sizes).all()
                ):
                    cause = "it blows up, or leaves the formulas' domain"
                    break
                if (passed := int(np.searchsorted(times, solver.t, "right"))) > done:
                    states[done:passed], done = solver.dense_output()(times[done:passed]).T, passed
                if done == len(times):
                    break
        frame = pd.DataFrame(states, pd.Index(times, name=self.time), list(self._layout.states))
        if done < len(times):
            frame.attrs["stopped_at"] = float(reached)
            warnings.warn(
                f"The simulation stopped at {self.time} = {reached:.6g}: {cause}. Later rows are NaN.",
                stacklevel=2,
            )
        return frame

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, atomically."""
        models = {name: write_model(model) for name, model in self.items()}
        write_document(
            path,
            FORMAT,
            VERSION,
            {"time": self.time, "inputs": self.inputs, "order": self.order, "models": models},
            indent=1,
        )

    @classmethod
    def load(cls, path: PathLike) -> "System":
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            models = {name: read_model(Model, entry) for name, entry in document["models"].items()}
            return cls(models, str(document["time"]), document["inputs"], document["order"])


def _as_function(
    name: str, given: "ArrayLike | Callable[[float], float]", times: np.ndarray | None
) -> Callable[[float], float]:
    if callable(given):
        return lambda t: float(given(t))
    values = numeric_column(np.atleast_1d(given), f"The input {name!r}")
    if len(values) == 1:
        return lambda _: float(values[0])
    if times is None or len(times) != len(values):
        raise ValueError(
            f"The input {name!r} must be a number, a function of time, or have a value for each time."
        )
    order = np.argsort(times)
    line = interpolated(times[order], values[order, None])
    return lambda t: line(t)[0]
