"""What every kind of fit has: parameters with their errors, intervals and tables."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.checks import check_range
from .exports.latex import constants_table
from .rounding import with_error

if TYPE_CHECKING:
    import pandas as pd

_LISTED_PARAMETERS = 16


class Estimates:
    converged: bool
    _factor: np.ndarray  # F, where F Fᵀ is the covariance
    _freedom: float

    def _keep(
        self,
        names: Sequence[str],
        values: np.ndarray,
        fixed: Mapping[str, float],
        undetermined: np.ndarray,
        at_bounds: np.ndarray,
    ) -> None:
        errors = np.where(
            undetermined | (not self._freedom), np.inf, np.hypot.reduce(self._factor, axis=1, initial=0)
        )
        self._names = list(names)
        self.parameters = dict(zip(names, values.tolist(), strict=True)) | dict(fixed)
        self.standard_errors = dict(zip(names, errors.tolist(), strict=True)) | dict.fromkeys(fixed, 0.0)
        self.unidentifiable, self.at_bounds = (
            tuple(compress(names, undetermined)),
            tuple(compress(names, at_bounds)),
        )

    @property
    def covariance(self) -> "pd.DataFrame":
        import pandas as pd

        matrix = self._factor @ self._factor.T
        np.fill_diagonal(matrix, [np.square(self.standard_errors[name]) for name in self._names])
        return pd.DataFrame(matrix, self._names, self._names)

    def _quantile(self, level: float) -> float:
        from scipy.special import stdtrit

        check_range("level", level, 0, 1, above_low=True)
        return float(stdtrit(self._freedom, (1 + level) / 2)) if self._freedom else np.inf

    def parameter_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Confidence intervals of the parameters, from Student's t and the linearized model."""
        widths = {
            name: error and self._quantile(level) * error for name, error in self.standard_errors.items()
        }
        return {name: (value - widths[name], value + widths[name]) for name, value in self.parameters.items()}

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each parameter: value, standard error and confidence interval."""
        import pandas as pd

        rows = {
            name: (self.parameters[name], self.standard_errors[name], *bounds)
            for name, bounds in self.parameter_intervals(level).items()
        }
        return pd.DataFrame.from_dict(
            rows, orient="index", columns=["value", "standard_error", "lower", "upper"]
        )

    def _latex_table(self) -> str:
        return constants_table(
            {name: with_error(value, self.standard_errors[name]) for name, value in self.parameters.items()}
        )

    def _constant_lines(self, most: int = _LISTED_PARAMETERS) -> list[str]:
        width, lines = max(map(len, self.parameters), default=0), []
        for name, value in self.parameters.items():
            remark = "" if name in self._names else " (fixed)"
            if name in self.at_bounds:
                remark += " (at its bound)"
            rounded, error = with_error(value, self.standard_errors[name])
            lines.append(f"  {name:{width}} = {rounded}" + (f" +/- {error}" if error else "") + remark)
        return (
            lines if len(lines) <= most else [*lines[: most - 1], f"  ... and {len(lines) - most + 1} more"]
        )

    def _doubts_about_errors(self) -> list[str]:
        doubts = []
        if self.unidentifiable:
            doubts.append(
                f"The data cannot tell apart: {', '.join(self.unidentifiable[:12])}. Their errors are infinite."
            )
        elif not self._freedom:
            doubts.append("The errors are infinite, since no row is left to show the noise.")
        if self.at_bounds:
            doubts.append("At a bound, the errors ignore that bound.")
        if not self.converged:
            doubts.append("The solver did not converge.")
        return doubts
