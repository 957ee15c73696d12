"""A weighted average of formulas (after DataModeler)."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..data.new_gaps import with_new_gaps_filled
from ..data.tables import TableLike
from ..runtime.storage import PathLike, damaged, read_document, write_document
from .model import Model
from .storage.models import read_model, write_model

FORMAT, VERSION = "ensemble", 3
# Beyond the training rows one member can be off by any amount, and would take a plain mean with it.
_TRIMMED = 0.1


class Ensemble:
    """A weighted average of formulas, which usually predicts better than any one of them.

    A fitted `SymbolicRegressor` has one as `ensemble_`. On a row where a member has no finite value, the
    other members share its weight.

    Parameters
    ----------
    models
        The members.
    weights
        A weight of 0 or more for each member. By default they are equal.

    Attributes
    ----------
    models
        The members.
    weights
        Their weights, scaled to add up to 1.
    medians
        By column, the number that fills a missing value for which the members have no rule. An estimator's
        ensemble has the training medians.
    """

    def __init__(self, models: Sequence[Model], weights: Sequence[float] | None = None) -> None:
        shares = np.ones(len(models)) if weights is None else np.array(weights, float)
        if (
            not models
            or shares.shape != (len(models),)
            or not (shares.min() >= 0 and 0 < shares.sum() < math.inf)
        ):
            raise ValueError("An ensemble needs at least one model, and for each a weight of 0 or more.")
        self.models, self.weights = tuple(models), shares / math.fsum(shares)
        self.medians: Mapping[str, float] = {}

    def _predictions(self, X: TableLike) -> tuple[np.ndarray, np.ndarray]:
        """Each member's predictions and weights. Outside its domain a member has no weight."""
        if self.medians:
            inputs = (name for model in self.models for name in model.schema.inputs)
            X = with_new_gaps_filled(self.models[0].schema.raw_columns(X), inputs, self.medians)
        predictions = np.array([model.predict(X) for model in self.models])
        weights = np.isfinite(predictions) * self.weights[:, None]
        with np.errstate(invalid="ignore"):
            return np.where(weights > 0, predictions, 0.0), weights / weights.sum(axis=0)

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the members' weighted mean on each row, without the lowest and the highest tenth by weight.

        Parameters
        ----------
        X
            As for `Model.predict`.
        """
        predictions, weights = self._predictions(X)
        order = np.argsort(predictions, axis=0, kind="stable")
        reached = np.clip(np.take_along_axis(weights, order, 0).cumsum(axis=0), _TRIMMED, 1 - _TRIMMED)
        shares = np.diff(reached, axis=0, prepend=_TRIMMED) / (1 - 2 * _TRIMMED)
        return np.sum(shares * np.take_along_axis(predictions, order, 0), axis=0)

    def spread(self, X: TableLike, around: np.ndarray | None = None) -> np.ndarray:
        """Return how much the members disagree on each row, as a weighted root mean square distance.

        Parameters
        ----------
        X
            As for `Model.predict`.
        around
            The prediction for each row from which the distance is measured. The default is the weighted mean
            of all members.
        """
        predictions, weights = self._predictions(X)
        centre = np.sum(weights * predictions, axis=0) if around is None else around
        return np.hypot.reduce(np.sqrt(weights) * (predictions - centre), axis=0, initial=0.0)

    def save(self, path: PathLike) -> None:
        """Write the ensemble to a JSON file.

        Parameters
        ----------
        path
            As for `Model.save`.
        """
        members = [
            write_model(m) | {"weight": w} for m, w in zip(self.models, self.weights.tolist(), strict=True)
        ]
        write_document(path, FORMAT, VERSION, {"models": members, "medians": self.medians}, indent=1)

    @classmethod
    def load(cls, path: PathLike) -> "Ensemble":
        """Read an ensemble that `save` has written.

        Parameters
        ----------
        path
            As for `Model.load`.
        """
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            weights = [float(entry["weight"]) for entry in document["models"]]
            ensemble = cls([read_model(Model, entry) for entry in document["models"]], weights)
            ensemble.medians = {name: float(value) for name, value in document.get("medians", {}).items()}
        if math.isclose(math.fsum(weights), 1):
            ensemble.weights = np.array(weights)  # to the last digit
        return ensemble

    def __len__(self) -> int:
        return len(self.models)

    def __repr__(self) -> str:
        return "\n".join(
            f"{weight:6.1%}  {model:.4short}" for model, weight in zip(self.models, self.weights, strict=True)
        )
