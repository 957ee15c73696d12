"""A system's trajectories as curves, whose parameters are its constants and each run's starting states."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..data.measurements import checked_sides
from ..data.tables import Category, Table
from ..fitting.curves import Curve
from ..fitting.dataset import Dataset
from ..fitting.descent import levenberg_marquardt
from ..fitting.likelihoods import Likelihood, Relative
from ..fitting.observations.observation import Observation
from ..fitting.regression import Regression, Ridges, Target
from ..fitting.scans import point_at
from .drives import Drive
from .equations import Course, Equations
from .integration import Integrator
from .series import Series, sizes_of
from .sizes import Sizes, exponents_in

# A trajectory's error adds up over its steps, to about this many times the tolerance of each.
_ACCUMULATED_ERROR = 30
# The calls of the rates that a run may take, and those for each of its rows. A rough fit tries wild systems, which
# must fail fast. The last fit starts from one that worked, and has this many times as much.
_CALLS, _CALLS_PER_ROW, _PATIENCE = 8000, 60, 30
_FINE = 1e-8  # a tolerance up to this is that of a last fit
# A solver creeps if so many steps gain less deviance than this, which is a tenth of a standard error.
_STRIDE, _STRIDE_OF_A_LOOSE_FIT, _CREEPING = 10, 2, 0.01
_LOOSE = 1e-5  # a solver's tolerance from which on its fit serves only for a comparison
_HOPELESS = 1e8  # times a state's size


class Trajectory(Curve):
    """The simulated values of some cells of the measured states, whose runs stand one below the other."""

    accuracy = 1e-8

    def __init__(self, shooting: "Shooting", rows: np.ndarray, states: np.ndarray) -> None:
        self.shooting, self.cells = shooting, (rows, states)

    def predict(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        return self.shooting.simulated(parameters)[self.cells][:, 0]

    def gradients(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        shooting = self.shooting
        slopes = np.nan_to_num(shooting.simulated(parameters, True)[self.cells][:, 1:], posinf=0, neginf=0)
        # The slopes in fixed starts go to a last column, which is dropped.
        jacobian = np.zeros((len(slopes), len(parameters) + 1))
        np.put_along_axis(jacobian, shooting.places[shooting.run_of_each_row[self.cells[0]]], slopes, axis=1)
        return jacobian[:, :-1]


class _Creeping(Exception):
    def __init__(self, parameters: np.ndarray) -> None:
        self.parameters = parameters


class TrajectoryRegression(Regression[Trajectory]):
    def descend(
        self,
        start: np.ndarray,
        iterations: int,
        tolerance: float,
        ridges: Ridges | None = None,
        deadline: float = math.inf,
    ) -> tuple[np.ndarray, bool]:
        """It also stops where it only creeps, as with large residuals, since each step costs integrations."""
        stride, deviances = _STRIDE if tolerance < _LOOSE else _STRIDE_OF_A_LOOSE_FIT, list[float]()

        def linearized(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            deviances.append(point_at(self, parameters).deviance)
            gains = -np.diff(deviances[-stride - 1 :])
            # On a plateau the gains are small too, but they grow.
            if len(gains) == stride and gains.sum() < _CREEPING and gains[-1] <= gains[0]:
                raise _Creeping(parameters)
            return self.linearized(parameters)

        start = self.within_bounds(start)
        try:
            return levenberg_marquardt(
                self._misfit, linearized, start, iterations, tolerance, self.box, ridges, deadline=deadline
            )
        except _Creeping as creeping:
            return creeping.parameters, True


@dataclass
class Shooting:
    """Simulates each run from its start. The unknowns are the constants, and then the starts that are not `fixed`."""

    equations: Equations
    runs: Sequence[Series]
    fixed: np.ndarray  # by run and state, with NaN for a start that is fitted
    loss: str = "by_state"
    bounds: np.ndarray | None = None  # of the parameters
    tolerance: float = 1e-9  # of the integration
    # By quantity, where one has been fitted already: its relative noise, with the floor.
    noises: Mapping[int, Likelihood] = field(default_factory=dict)
    by_run: Sequence[str] = ()  # the parameters that have a constant for each run
    # By quantity, for each row of the user's table:
    sigma: Mapping[int, np.ndarray] = field(default_factory=dict)
    censored: Mapping[int, np.ndarray] = field(default_factory=dict)
    # A run's states are simulated at once, and their curves then ask one after the other.
    _latest: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, init=False)
    _tangents: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, init=False)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Of each quantity: as measured, or else as the equations suggest."""
        sizes, n = sizes_of(self.runs), self.fixed.shape[1]
        if not sizes[:n].all():
            powers = dict.fromkeys(exponents_in(self.equations), 1.0)
            expected = Sizes(self.equations, self.runs, self.fixed, powers)
            sizes[:n] = np.where(sizes[:n] > 0, sizes[:n], expected.at(expected.span)[:n])
        return np.where(sizes > 0, sizes, sizes.max())

    @cached_property
    def _observed(self) -> np.ndarray:
        """A starting state that is fixed is no measurement."""
        runs = [run.states.copy() for run in self.runs]
        for run, values, fixed in zip(self.runs, runs, self.fixed, strict=True):
            states = values[:, : len(fixed)]
            states[(run.times == run.start_time)[:, None] & (states == fixed)] = np.nan
        return np.vstack(runs)

    @cached_property
    def run_of_each_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.runs)), [len(run.times) for run in self.runs])

    @property
    def measured_states(self) -> list[int]:
        return np.flatnonzero(~np.isnan(self._observed).all(axis=0)).tolist()

    @cached_property
    def _copies(self) -> np.ndarray:
        """How many constants each parameter has."""
        return np.array(
            [len(self.runs) if name in self.by_run else 1 for name in self.equations.parameters], int
        )

    @cached_property
    def places(self) -> np.ndarray:
        """For each run: where its starts and then its parameters are among the unknowns, or -1 if they are fixed."""
        is_fitted, copies = np.isnan(self.fixed), self._copies
        starts = np.where(is_fitted, copies.sum() + is_fitted.cumsum().reshape(is_fitted.shape) - 1, -1)
        return np.hstack([starts, copies.cumsum() - copies + np.outer(range(len(self.runs)), copies > 1)])

    def starts(self, unknowns: np.ndarray) -> np.ndarray:
        starts = self.fixed.copy()
        starts[np.isnan(starts)] = unknowns[self._copies.sum() :]
        return starts

    def values(self, unknowns: np.ndarray) -> np.ndarray:
        """The parameters of each run."""
        return unknowns[self.places[:, self.fixed.shape[1] :]]

    def unknowns(self, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """With the same parameters in all runs."""
        return np.append(np.repeat(values, self._copies), starts[np.isnan(self.fixed)])

    @cached_property
    def _drives(self) -> list[Drive]:
        return [run.drive for run in self.runs]

    def _along(self, place: int, start: np.ndarray, values: np.ndarray, with_slopes: bool) -> np.ndarray:
        run, sizes = self.runs[place], self.sizes[: len(start)]
        course = Course(start, run.start_time, run.times, self._drives[place], values, sizes)
        calls = (_CALLS + _CALLS_PER_ROW * len(run.times)) * (_PATIENCE if self.tolerance <= _FINE else 1)
        with np.errstate(all="ignore"):
            if with_slopes:
                return self.equations.slopes_along(course, lambda: Integrator(self.tolerance, 3 * calls))
            ceilings = _HOPELESS * np.maximum(sizes, np.abs(start).max())
            found, stop = self.equations.along(course, Integrator(self.tolerance, calls, ceilings))
        return found if stop is None else found * np.nan

    def _of_run(self, place: int, point: np.ndarray, with_slopes: bool) -> np.ndarray:
        """At these starts and parameters. A solver's last steps are so short that the tangent is as good, and smooth."""
        if place in self._tangents:
            centre, tangent = self._tangents[place]
            step, reach = point - centre, 0.1 * self.tolerance**0.5
            if (np.abs(step) <= reach * np.abs(centre)).all():
                values = tangent[:, :, :1] + (change := tangent[:, :, 1:] @ step[:, None])
                if (np.abs(change) <= 10 * reach * self.sizes[:, None]).all():
                    return np.dstack([values, tangent[:, :, 1:]]) if with_slopes else values
        start, parameters = np.split(point, [self.fixed.shape[1]])
        if place not in self._latest or not np.array_equal(self._latest[place][0], point):
            self._latest[place] = point, self._along(place, start, parameters, False)
        if not with_slopes:
            return self._latest[place][1]
        slopes = self._along(place, start, parameters, True)[:, :, 1:]
        self._tangents[place] = (
            point,
            np.dstack([self._latest[place][1], np.where(np.isfinite(slopes), slopes, 0.0)]),
        )
        return self._tangents[place][1]

    def simulated(self, unknowns: np.ndarray, with_slopes: bool = False) -> np.ndarray:
        """By row and quantity: the value, and then any slopes in the run's starts and in its parameters."""
        found, has_failed = list[np.ndarray](), False
        courses = zip(self.runs, self.starts(unknowns), self.values(unknowns), strict=True)
        for place, (run, start, values) in enumerate(courses):
            if has_failed:  # one failure decides
                found.append(np.full((len(run.times), *found[-1].shape[1:]), np.nan))
                continue
            found.append(self._of_run(place, np.append(start, values), with_slopes))
            has_failed = bool(np.isnan(found[-1][-1, 0, 0]))
        return np.vstack(found)

    def _stated(
        self, by_quantity: Mapping[int, np.ndarray], cells: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        rows, stated = np.concatenate([run.rows for run in self.runs]), np.zeros(self._observed.shape)
        for quantity, column in by_quantity.items():
            stated[:, quantity] = column[rows]
        return stated[cells]

    @property
    def noise_groups(self) -> list[list[int]]:
        """The quantities that share a noise."""
        states = self.measured_states
        return (
            [states] if self.loss == "squared_error" and states and not self.sigma else [[k] for k in states]
        )

    def _target(self, states: list[int]) -> Target[Trajectory]:
        """These states, with one noise for all of them."""
        rows, places = np.nonzero(~np.isnan(self._observed[:, states]))
        curve = Trajectory(self, rows, np.array(states)[places])
        times = np.concatenate([run.times for run in self.runs])[rows]
        # Each state drifts on its own in each run.
        series = Category("", self.run_of_each_row[rows] * len(states) + places, [], True)
        table = Table(
            (), np.empty((len(rows), 0)), self._observed[curve.cells], categories=(series,), order=times
        )
        resolution = _ACCUMULATED_ERROR * self.tolerance
        if self.censored:
            table = replace(table, censored=checked_sides(self._stated(self.censored, curve.cells), table))
        if states[0] in self.sigma:
            table = replace(table, sigma=self._stated(self.sigma, curve.cells), order=None)
            likelihood, resolution = Likelihood(), 0.0
        elif self.loss == Relative.name:
            likelihood = self.noises.get(states[0], Relative())
        else:
            likelihood, resolution = Likelihood(), resolution * self.sizes[states].max()
        return Target(curve, Observation(Dataset(table, False, likelihood), resolution))

    @cached_property
    def regression(self) -> Regression[Trajectory]:
        free_starts = np.tile([-np.inf, np.inf], (np.isnan(self.fixed).sum(), 1))
        box = None if self.bounds is None else np.vstack([self.bounds.repeat(self._copies, 0), free_starts])
        return TrajectoryRegression(list(map(self._target, self.noise_groups)), box)

    def with_noise_around(self, states: np.ndarray) -> "Shooting":
        """With the floors of relative noise that suit these values of the states, row by row."""
        if self.loss != Relative.name:
            return self
        noises = {
            state: Relative().calibrated(target.observation.table, states[target.curve.cells])
            for state, target in zip(self.measured_states, self.regression.targets, strict=True)
        }
        return replace(self, noises=noises)
