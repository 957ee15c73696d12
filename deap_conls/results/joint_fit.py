"""Fits of several formulas with shared parameters."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..data.tables import TableLike
from ..fitting.forms.joint import Joint
from ..inference.noise import Noise
from ..trees.nodes import Node, Variable
from ..trees.text import format_tree, quote
from .estimates import Estimates
from .exports.latex import to_latex
from .exports.latex_names import symbols_for
from .model import Model
from .rounding import Text

if TYPE_CHECKING:
    import pandas as pd


class JointFit(Estimates):
    """Parameters, errors and intervals are as for a single formula.

    Attributes
    ----------
    formulas, noise
        By target: the text with the parameters' names, and the scatter around it.
    rss
        The sum of squared residuals over all targets.
    """

    def __init__(
        self,
        joint: Joint,
        values: np.ndarray,
        converged: bool,
        names: Sequence[str],
        fixed: Mapping[str, float],
        shown: Mapping[str, Sequence[Node]],
        noises: Sequence[str],
        loss: str,
    ) -> None:
        """`noises` names each of the joint's noises."""
        self._factor, undetermined, self._scales = joint.spread(values)
        self._shown_by_target, self.converged = shown, converged
        self._freedom = self.degrees_of_freedom = max(len(joint.owners) - self._factor.shape[1], 0)
        at_bounds = (
            np.zeros(len(values), bool) if joint.box is None else (values[:, None] == joint.box).any(axis=1)
        )
        self._keep(names, values, fixed, undetermined, at_bounds)
        self.rss = float(np.sum(joint.residuals(values) ** 2))
        self.formulas = {name: format_tree(tree) for name, tree in shown.items()}
        sizes = zip(noises, self._scales.tolist(), joint.floors.tolist(), strict=True)
        self.noise = {name: Noise(loss, scale * (scale > 2 * floor)) for name, scale, floor in sizes}

    def _left_side(self, target: str) -> str:
        return quote(target)

    def _left_side_in_latex(self, target: str) -> str:
        return symbols_for([target])[target]

    def to_latex(self, table: bool = False) -> str:
        """The formulas with their parameters' names, aligned, for math mode; or a `table` of the values and errors."""
        if table:
            return self._latex_table()
        trees = self._shown_by_target
        names = list(
            dict.fromkeys(
                node.column.name for tree in trees.values() for node in tree if isinstance(node, Variable)
            )
        )
        lines = (
            f"{self._left_side_in_latex(name)} &= {to_latex(tree, names, None)}"
            for name, tree in trees.items()
        )
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _doubts(self) -> list[str]:
        return self._doubts_about_errors()

    def summary(self) -> str:
        """The formulas, the parameters with as many digits as their errors support, the noise and any doubts."""
        lines = [
            *(f"{self._left_side(name)} = {text}" for name, text in self.formulas.items()),
            *self._constant_lines(),
            "Rounded to the digits that the standard errors support.",
            *(f"Noise of {name}: {noise}" for name, noise in self.noise.items()),
            f"RSS {self.rss:.6g} on {self.degrees_of_freedom} degrees of freedom",
        ]
        return Text("\n".join([*lines, *(f"Warning: {doubt}" for doubt in self._doubts())]))

    def __repr__(self) -> str:
        return str(self.summary())


class TargetsFit(JointFit):
    """The result of `fit_formula` with a dict. `models` has each target's `Model`, with its intervals."""

    models: dict[str, Model]

    def predict(self, X: TableLike) -> "pd.DataFrame":
        """A column for each target."""
        import pandas as pd

        return pd.DataFrame(
            {name: model.predict(X) for name, model in self.models.items()},
            getattr(X, "index", None) if hasattr(X, "iloc") else None,
        )
