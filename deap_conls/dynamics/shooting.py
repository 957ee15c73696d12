"""A system's trajectories as curves, whose parameters are its constants and each run's starting states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..data.tables import Category, Table
from ..fitting.curves import Curve
from ..fitting.dataset import Dataset
from ..fitting.likelihoods import Likelihood, Relative
from ..fitting.observations.observation import Observation
from ..fitting.regression import Regression, Target
from .equations import Equations
from .series import Series, sizes_of

# A trajectory's error adds up over its steps, to about this many times the tolerance of each.
_ACCUMULATED_ERROR = 30


class Trajectory(Curve):
    """The simulated values of some cells of the measured states, whose runs stand one below the other."""

    accuracy = 1e-8

    def __init__(self, shooting: "Shooting", rows: np.ndarray, states: np.ndarray) -> None:
        self.shooting, self.cells = shooting, (rows, states)

    def predict(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        return self.shooting.simulated(parameters)[self.cells][:, 0]

    def gradients(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        shooting = self.shooting
        states = shooting.fixed.shape[1]
        slopes = np.nan_to_num(shooting.simulated(parameters, True)[self.cells][:, 1:], posinf=0, neginf=0)
        runs = shooting.run_of_each_row[self.cells[0]]
        by_start = np.zeros((len(slopes), shooting.fixed.size))
        np.put_along_axis(by_start, states * runs[:, None] + np.arange(states), slopes[:, :states], axis=1)
        return np.hstack([slopes[:, states:], by_start[:, np.isnan(shooting.fixed).ravel()]])


@dataclass
class Shooting:
    """Simulates each run from its start. The unknowns are the constants, and then the starts that are not `fixed`."""

    equations: Equations
    runs: Sequence[Series]
    fixed: np.ndarray  # by run and state, with NaN for a start that is fitted
    loss: str = "by_state"
    bounds: np.ndarray | None = None  # of the constants
    tolerance: float = 1e-9  # of the integration
    # By state, where one has been fitted already: its relative noise, with the floor.
    noises: Mapping[int, Likelihood] = field(default_factory=dict)
    # All states are simulated at once, and their curves then ask one after the other.
    _latest: dict[bool, tuple[bytes, np.ndarray]] = field(default_factory=dict, init=False)

    @cached_property
    def sizes(self) -> np.ndarray:
        sizes, modelled = sizes_of(self.runs), len(self.equations.layout.modelled)
        # A velocity has the size of its state over a few steps of time.
        sizes[modelled:] = sizes[: len(sizes) - modelled] / (5 * np.median(np.diff(self.runs[0].times)))
        return sizes

    @cached_property
    def _observed(self) -> np.ndarray:
        """A starting state that is fixed is no measurement."""
        runs = [run.states.copy() for run in self.runs]
        for states, fixed in zip(runs, self.fixed, strict=True):
            states[0, states[0] == fixed] = np.nan
        return np.vstack(runs)

    @cached_property
    def run_of_each_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.runs)), [len(run.times) for run in self.runs])

    @property
    def measured_states(self) -> list[int]:
        return np.flatnonzero(~np.isnan(self._observed).all(axis=0)).tolist()

    def starts(self, unknowns: np.ndarray) -> np.ndarray:
        starts = self.fixed.copy()
        starts[np.isnan(starts)] = unknowns[len(self.equations.parameters) :]
        return starts

    def unknowns(self, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return np.append(values, starts[np.isnan(self.fixed)])

    def simulated(self, unknowns: np.ndarray, with_slopes: bool = False) -> np.ndarray:
        """By row and state: the value, and then any slopes in the run's starts and in the constants."""
        key = unknowns.tobytes()
        if with_slopes not in self._latest or self._latest[with_slopes][0] != key:
            values, found = unknowns[: len(self.equations.parameters)], list[np.ndarray]()
            for run, start in zip(self.runs, self.starts(unknowns), strict=True):
                if found and np.isnan(found[-1]).any():  # one failure decides
                    found.append(np.full((len(run.times), *found[-1].shape[1:]), np.nan))
                else:
                    found.append(
                        self.equations.along(run, start, values, self.sizes, self.tolerance, with_slopes)
                    )
            self._latest[with_slopes] = key, np.vstack(found)
        return self._latest[with_slopes][1]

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
        if self.loss == Relative.name:
            likelihood = self.noises.get(states[0], Relative())
        else:
            likelihood, resolution = Likelihood(), resolution * self.sizes[states].max()
        return Target(curve, Observation(Dataset(table, False, likelihood), resolution))

    @cached_property
    def regression(self) -> Regression[Trajectory]:
        states = self.measured_states
        noises = [states] if self.loss == "squared_error" and states else [[state] for state in states]
        free_starts = np.tile([-np.inf, np.inf], (np.isnan(self.fixed).sum(), 1))
        box = None if self.bounds is None else np.vstack([self.bounds, free_starts])
        return Regression(list(map(self._target, noises)), box)

    def with_noise_around(self, states: np.ndarray) -> "Shooting":
        """With the floors of relative noise that suit these values of the states, row by row."""
        if self.loss != Relative.name:
            return self
        noises = {
            state: Relative().calibrated(target.observation.table, states[target.curve.cells])
            for state, target in zip(self.measured_states, self.regression.targets, strict=True)
        }
        return replace(self, noises=noises)
