"""Restarts, so that more time keeps helping after a population has converged."""

from typing import NamedTuple

from .run import Run


class restart_when_stalled(NamedTuple):
    """A callback that replaces the population with new individuals when it has stopped improving.

    The run's front and hall of fame keep what was found. It has stalled when the logged "best"
    has moved by no more than `min_gain` in `patience` generations, or when offspring selection
    has reached `max_pressure`.
    """

    patience: int = 20
    min_gain: float = 0.0

    def __call__(self, run: Run) -> None:
        recent = run._records[-self.patience - 1 :]
        best = [record["best"] for record in recent]
        settled = len(recent) > self.patience and not any(record.get("restart") for record in recent)
        if run.finished or (settled and max(best) - min(best) <= self.min_gain):
            run.logbook[-1]["restart"] = run._records[-1]["restart"] = True
            run.population[:] = [run.toolbox.individual() for _ in run.population]
            run.finished = None
