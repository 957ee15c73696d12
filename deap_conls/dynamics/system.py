"""A system of differential equations: its text, exports, storage and simulation."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import sympy
from numpy.typing import ArrayLike

from ..data.columns import numeric_column
from ..data.derived import Elapsed
from ..data.tables import TableLike, split_columns
from ..results.exports.latex import to_latex
from ..results.exports.latex_names import symbols_for
from ..results.model import Model
from ..results.storage.models import read_model, write_model
from ..runtime.checks import check_choice
from ..runtime.storage import PathLike, damaged, read_document, write_document
from ..trees.text import quote
from .drives import Computed, Dose, Drive, Logged
from .equations import Course, Equations, Layout, check_order
from .integration import Integrator
from .series import as_names, as_numbers, read_doses

if TYPE_CHECKING:
    import pandas as pd

FORMAT, VERSION = "system", 2
_TOLERANCE = 1e-10
# The calls of the rates that a simulation may take, and those for each of its times. Radau's are far slower.
_CALLS, _CAREFUL_CALLS, _CALLS_PER_TIME = 2_000_000, 300_000, 200
# By name: a number, a function of time, or a value for each time. A table may have times of its own.
GivenInputs = Mapping[str, "ArrayLike | Callable[[float], float]"]


def integrator_for(course: Course, is_careful: bool = False) -> Integrator:
    """A function of the user's may itself integrate, which only the careful integrator allows."""
    is_careful = is_careful or any(isinstance(given, Computed) for given in course.drive.inputs)
    calls = (_CAREFUL_CALLS if is_careful else _CALLS) + _CALLS_PER_TIME * len(course.times)
    return Integrator(_TOLERANCE * (100 if is_careful else 1), calls, is_careful=is_careful)


def _as_models(models: Mapping[str, Model | str]) -> dict[str, Model]:
    return {str(name): m if isinstance(m, Model) else Model.parse(m) for name, m in models.items()}


def derivative_in_latex(state: str, layout: Layout) -> str:
    symbols, power = symbols_for([state, layout.time]), "^{2}" if layout.order == 2 else ""
    return rf"\frac{{d{power}{symbols[state]}}}{{d{symbols[layout.time]}{power}}}"


class System(Mapping[str, Model]):
    """A system of differential equations with numbers for all its constants.

    It is a read-only mapping from each state to the `Model` of its derivative. A fit or a search returns one, and
    you can also write one yourself in order to simulate it.

    Parameters
    ----------
    models : dict of str or Model
        The derivative of each state. It may use the states, the inputs and the time.
    time : str, default="t"
        The name of the time.
    inputs : list of str, optional
        The names of quantities that drive the system from outside. Their values are given to `simulate`.
    order : {1, 2}, default=1
        With 2, the formulas give second derivatives, and may use velocities such as `x'`.
    observed : dict of str or Model, optional
        Further quantities that `simulate` computes from the states, such as `{"c": "A/8"}`.
    doses : DataFrame or dict of columns, optional
        Amounts that are added to a state at once, in a table with the time's column, `state` and `amount`.
    hold : list of str, optional
        The inputs that keep their value until the next given time, and do not follow a straight line to it.
    clock : optional
        The unit and the origin in which a fit has counted dates or durations. A fit sets it, and `simulate` then
        takes times of the same kind.

    Attributes
    ----------
    time, inputs, order, hold, clock
        These are as they were given, with tuples in place of lists.
    observed : dict of Model
        The formula of each observed quantity.
    doses : tuple
        Each dose is a named tuple of its `time`, `state` and `amount`.

    Examples
    --------
    >>> system = System({"x": "-0.5*x"})
    >>> system.simulate({"x": 4}, [0, 2])["x"].round(4).tolist()
    [4.0, 1.4715]
    """

    def __init__(
        self,
        models: Mapping[str, Model | str],
        time: str = "t",
        inputs: Sequence[str] = (),
        order: int = 1,
        *,
        observed: Mapping[str, Model | str] | None = None,
        doses: "TableLike | None" = None,
        hold: Sequence[str] = (),
        clock: Elapsed | None = None,
    ) -> None:
        check_order(order)
        self._models, self.observed = _as_models(models), _as_models(observed or {})
        self._layout = Layout(tuple(self._models), time, as_names(inputs), order)
        self.time, self.inputs, self.order = self._layout[1:]
        self.hold, self.clock = as_names(hold), clock
        self.doses = () if doses is None else self._read_doses(doses)
        for name in self.hold:
            check_choice("input in hold", name, self.inputs)
        self._layout.check_observed(self.observed)
        for state, model in (self._models | self.observed).items():
            if unknown := [name for name in model.schema.inputs if name not in self._layout.columns]:
                raise ValueError(
                    f"The equation of {state} uses {unknown[0]}, which has no equation and is no input."
                )

    def _read_doses(self, doses: TableLike) -> tuple[Dose, ...]:
        return read_doses(doses, self.time, self._layout.states, self.clock).get(None, ())

    def _with_models(self, models: Mapping[str, Model]) -> "System":
        """The same system, with its equations written in another way."""
        system = copy(self)
        system._models = dict(models)
        vars(system).pop("_equations", None)
        return system

    def __getitem__(self, state: str) -> Model:
        return self._models[state]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __format__(self, specification: str) -> str:
        primes = "'" * self.order
        lines = [f"{quote(state)}{primes} = {model:{specification}}" for state, model in self.items()]
        lines += [f"{quote(name)} = {model:{specification}}" for name, model in self.observed.items()]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return format(self, "")

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.to_latex()}$"

    def to_sympy(self) -> list[sympy.Eq]:
        """Return a sympy equation for each state, in functions of the time, as `sympy.dsolve` takes them."""
        t = sympy.Symbol(self.time)
        functions = {name: sympy.Function(name)(t) for name in (*self, *self.inputs)}
        functions |= {f"{name}'": functions[name].diff(t) for name in self if self.order == 2}
        places = {sympy.Symbol(name): function for name, function in functions.items()}
        return [
            sympy.Eq(functions[name].diff(t, self.order), model.to_sympy().xreplace(places))
            for name, model in self.items()
        ]

    def to_latex(self, digits: int | None = None) -> str:
        """Return the equations as aligned LaTeX, for math mode.

        Parameters
        ----------
        digits : int, optional
            The significant digits to which the numbers are rounded, as for `Model.to_latex`.
        """
        sides = [(derivative_in_latex(name, self._layout), model) for name, model in self.items()]
        sides += [(symbols_for([name])[name], model) for name, model in self.observed.items()]
        lines = (f"{left} &= {to_latex(model.nodes, self._layout.columns, digits)}" for left, model in sides)
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def to_function(self, inputs: GivenInputs | None = None) -> Callable[[float, np.ndarray], np.ndarray]:
        """Return the derivatives as a function for `scipy.integrate.solve_ivp`. Doses are not part of it.

        Parameters
        ----------
        inputs : dict or DataFrame, optional
            Each input is a number or a function of time, or they all come as one table with the time's column.

        Returns
        -------
        callable
            A function `f(t, y)`, where `y` has the states in the order of the equations, and then any velocities.
        """
        equations, given = self._equations, self._inputs(inputs, None)
        return lambda t, y: equations.rates_at(
            [*map(float, y), *(float(own.at(np.array([t], float))[0]) for own in given), float(t)]
        )

    @cached_property
    def _equations(self) -> Equations:
        trees, observed = ({name: m.nodes for name, m in own.items()} for own in (self, self.observed))
        return Equations(trees, self._layout, (), observed)

    def _inputs(self, given: GivenInputs | None, times: np.ndarray | None) -> list[Logged | Computed]:
        raw = {} if given is None else split_columns(given)[0]
        if self.time in raw and self.inputs:
            times = as_numbers(raw[self.time], self.clock, f"Column {self.time!r}")
        used = {name for model in (*self.values(), *self.observed.values()) for name in model.variables}
        for name in self.inputs:
            if name not in raw and name in used:
                raise ValueError(
                    f"The input {name!r} is missing. Pass inputs={{{name!r}: ...}}, with a number, a function or values."
                )
        return [_as_input(name, raw.get(name, 0.0), times, name in self.hold) for name in self.inputs]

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

    def _course(
        self,
        start: "Mapping[str, float] | ArrayLike",
        times: ArrayLike,
        inputs: GivenInputs | None,
        doses: "TableLike | None",
        start_time: float | None = None,
    ) -> Course:
        first = self._start(start)
        numbers = as_numbers(times if np.ndim(times) else [times], self.clock, "times")
        if not len(numbers) or (np.diff(numbers) < 0).any():
            raise ValueError("times must rise from one to the next.")
        start_time = float(numbers[0]) if start_time is None else start_time
        if numbers[0] < start_time:
            raise ValueError(f"times begin before the start, which is at {self.time} = {start_time:g}.")
        given = self.doses if doses is None else self._read_doses(doses)
        if doses is not None and any(dose.time < start_time for dose in given):
            raise ValueError(
                "A dose comes before the first of the times, at which the start holds. Begin earlier."
            )
        ranges = {name: np.abs(span).max() for model in self.values() for name, span in model.ranges.items()}
        for dose in given:
            ranges[dose.state] = max(ranges.get(dose.state, 0.0), abs(dose.amount))
        sizes = np.maximum(np.abs(first), [ranges.get(name, 0.0) for name in self._layout.states])
        # Nothing tells the units of a state that starts at 0, and too small a size costs only a few steps.
        sizes = np.where(sizes > 0, sizes, 1e-9 * min(sizes[sizes > 0], default=1e-9))
        drive = Drive(self._inputs(inputs, numbers), given).aligned_with(numbers)
        return Course(first, start_time, numbers, drive, np.empty(0), sizes)

    def _simulated(self, course: Course, times: ArrayLike) -> "pd.DataFrame":
        import pandas as pd

        with np.errstate(all="ignore"):
            found, stop = self._equations.along(course, integrator := integrator_for(course))
            if stop is not None and not integrator.is_careful:
                found, stop = self._equations.along(course, integrator_for(course, is_careful=True))
        index = pd.Index(times if self.clock and np.ndim(times) else course.times, name=self.time)
        frame = pd.DataFrame(found[:, :, 0], index, list(self._equations.quantities))
        if stop is not None:
            frame.attrs["stopped_at"] = float(stop.time)
            warnings.warn(
                f"The simulation stopped at {self.time} = {stop.time:.6g}: {stop.cause}. Later rows are NaN.",
                stacklevel=3,
            )
        return frame

    def simulate(
        self,
        start: "Mapping[str, float] | ArrayLike",
        times: ArrayLike,
        inputs: GivenInputs | None = None,
        *,
        doses: "TableLike | None" = None,
    ) -> "pd.DataFrame":
        """Integrate the equations from a starting state.

        If the solution blows up, the simulation stops with a warning. The later rows are then NaN, and the
        result's `attrs["stopped_at"]` has the time.

        Parameters
        ----------
        start : dict or array
            The states at the first of the times, by name or in the order of the equations. A system of second
            order also needs the velocities, which come last.
        times : array
            The times at which the states are wanted, in rising order.
        inputs : dict or DataFrame, optional
            Each input is a number, a function of time, or a value for each of the times. A table may instead have
            a time column of its own, in which a repeated time is a jump. Between two values an input follows a
            straight line unless it is held, and beyond its ends it keeps its first and last value.
        doses : DataFrame or dict of columns, optional
            A schedule that replaces the system's own doses.

        Returns
        -------
        DataFrame
            A column for each state and observed quantity, with the times as the index.
        """
        return self._simulated(self._course(start, times, inputs, doses), times)

    def save(self, path: PathLike) -> None:
        """Write the system to a JSON file, which `System.load` reads.

        Parameters
        ----------
        path : str or Path
            The file to write. An existing file is replaced only when the new one is complete.
        """
        models = {name: write_model(model) for name, model in self.items()}
        clock = self.clock and {"unit": self.clock.unit, "origin": self.clock.origin, "zone": self.clock.zone}
        document = {
            "time": self.time,
            "inputs": self.inputs,
            "order": self.order,
            "models": models,
            "observed": {name: write_model(model) for name, model in self.observed.items()},
            "doses": [dose._asdict() for dose in self.doses],
            "hold": self.hold,
            "clock": clock,
        }
        write_document(path, FORMAT, VERSION, document, indent=1)

    @classmethod
    def load(cls, path: PathLike) -> "System":
        """Read a system that `save` or `deap-conls dynamics --output` has written.

        Parameters
        ----------
        path : str or Path
            The JSON file to read.
        """
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            time, clock = str(document["time"]), document.get("clock")
            models, observed = (
                {name: read_model(Model, entry) for name, entry in entries.items()}
                for entries in (document["models"], document.get("observed", {}))
            )
            return cls(
                models,
                time,
                document["inputs"],
                document["order"],
                observed=observed,
                doses=table_of([Dose(**entry) for entry in document.get("doses", ())], time),
                hold=document.get("hold", ()),
                clock=clock and Elapsed(time, **clock),
            )


def table_of(doses: Sequence[Dose], time: str) -> dict[str, ArrayLike]:
    return {name: [dose[k] for dose in doses] for k, name in enumerate((time, "state", "amount"))}


def _as_input(
    name: str, given: "ArrayLike | Callable[[float], float]", times: np.ndarray | None, is_held: bool
) -> Logged | Computed:
    if callable(given):
        return Computed(given)
    values = numeric_column(np.atleast_1d(given), f"The input {name!r}")
    if len(values) == 1:
        return Logged(np.zeros(1), values)
    if times is None or len(times) != len(values):
        raise ValueError(
            f"The input {name!r} must be a number, a function of time, or have a value for each time."
        )
    order = np.argsort(times, kind="stable")
    return Logged(times[order], values[order], is_held)
