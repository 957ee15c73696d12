"""Restarts, so that more time keeps helping after a population has converged."""

from dataclasses import dataclass

from .run import Run


@dataclass(frozen=True)
class restart_when_stalled:
    """A callback that replaces the population with new individuals when it has stopped improving.

    It also restarts `eaOffspringSelection` when that reaches `max_pressure`. The new individuals come from
    `toolbox.individual`, and the run's front and hall of fame keep what was found.

    Parameters
    ----------
    patience
        The number of generations over which the best fitness is watched.
    min_gain
        The run has stalled if the best fitness has moved by no more than this in those generations.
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
