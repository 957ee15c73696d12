"""Formulas for the log-odds of classes."""

from collections.abc import Sequence

import numpy as np

from ..data.tables import TableLike
from ..runtime.storage import PathLike, damaged, read_document, write_document
from .model import Model
from .storage.models import read_model, write_model

FORMAT, VERSION = "classes", 3
Label = str | float | bool


class ClassFormulas:
    """The formulas that give the probabilities of classes.

    Two classes have one formula, which is the log-odds of the second. With more, each class has a formula f,
    and its probability is exp(f) divided by the sum of all exp(f). A fitted `SymbolicClassifier` has them as
    `formulas_`.

    Parameters
    ----------
    classes
        The labels, of which there are at least two.
    models
        A list of one `Model` for two classes, and otherwise of one for each class.

    Attributes
    ----------
    classes
        The labels, in the order of the columns of `predict_proba`.
    models
        Each formula's `Model`, by its class.
    """

    def __init__(self, classes: Sequence[Label], models: Sequence[Model]) -> None:
        if len(classes) < 2 or len(models) != (1 if len(classes) == 2 else len(classes)):
            raise ValueError(f"{len(classes)} classes cannot have {len(models)} formula(s).")
        self.classes = tuple(classes)
        self.models = dict(zip(self.classes[-len(models) :], models, strict=True))

    def log_odds(self, X: TableLike) -> np.ndarray:
        """Return the formulas' values, with a column for each of `models`.

        With more than two classes, the difference of two columns is the log-odds of one class against the
        other.

        Parameters
        ----------
        X
            As for `Model.predict`.
        """
        return np.column_stack([model.predict(X) for model in self.models.values()])

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the probabilities of each row, with a column for each of `classes`.

        Parameters
        ----------
        X
            As for `Model.predict`.
        """
        from scipy.special import softmax

        values = np.clip(self.log_odds(X), -1e300, 1e300)  # an overflow is certainty
        return softmax(
            np.column_stack([np.zeros(len(values)), values]) if len(self.models) == 1 else values, axis=1
        )

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the label of each row's likeliest class.

        Parameters
        ----------
        X
            As for `Model.predict`. A row on which a formula has no value is an error.
        """
        return np.array(self.classes)[self.likeliest(X)]

    def likeliest(self, X: TableLike) -> np.ndarray:
        """Return the position in `classes` of each row's likeliest class.

        Parameters
        ----------
        X
            As for `predict`.
        """
        probabilities = self.predict_proba(X)
        if (undefined := np.isnan(probabilities).any(axis=1)).any():
            raise ValueError(
                f"A formula has no value in {undefined.sum()} row(s), the first at position {undefined.argmax()}. "
                "Those rows lie outside the training ranges."
            )
        return probabilities.argmax(axis=1)

    def save(self, path: PathLike) -> None:
        """Write the classes and their formulas to a JSON file.

        Parameters
        ----------
        path
            As for `Model.save`.
        """
        content = {"classes": self.classes, "models": [write_model(model) for model in self.models.values()]}
        write_document(path, FORMAT, VERSION, content, indent=1)

    @classmethod
    def load(cls, path: PathLike) -> "ClassFormulas":
        """Read the classes and formulas that `save` has written.

        Parameters
        ----------
        path
            As for `Model.load`.
        """
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            return cls(document["classes"].copy(), [read_model(Model, entry) for entry in document["models"]])

    def __format__(self, specification: str) -> str:
        word = "log-odds" if len(self.models) == 1 else "score"
        return "\n".join(
            f"{word} of {label} = {model:{specification}}" for label, model in self.models.items()
        )

    def __repr__(self) -> str:
        return format(self, "")
