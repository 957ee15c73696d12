"""What `deap-conls fit` answers beside the formula: its rivals, the user's own forms, and what to measure next."""

from argparse import Namespace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..analysis.comparison import compare_formulas
from ..analysis.standard_forms import forms
from ..data.derived import source_of
from ..estimators.regressor import SymbolicRegressor
from ..results.model import Model
from ..runtime.checks import check_count
from ..runtime.storage import Json
from .columns import inputs_for, read
from .knowledge import with_column_names
from .selection import Selection

_CANDIDATES = 400


class Answers(NamedTuple):
    rivals: pd.DataFrame | None = None
    comparison: pd.DataFrame | None = None
    suggestions: pd.DataFrame | None = None

    def to_json(self) -> Json:
        shown = ["formula", "parameters", "probability"]
        return {
            "rivals": [] if self.rivals is None else self.rivals[shown].to_dict("records"),
            "comparison": {} if self.comparison is None else self.comparison[shown].to_dict("index"),
            "suggestions": [] if self.suggestions is None else self._plain_suggestions().to_dict("records"),
        }

    def _plain_suggestions(self) -> pd.DataFrame:
        assert self.suggestions is not None
        times = {name: str for name, column in self.suggestions.items() if column.dtype.kind in "Mm"}
        return self.suggestions.astype(times).astype(object).where(self.suggestions.notna(), None)

    def lines(self) -> list[str]:
        lines = []
        if self.comparison is not None:
            lines.append(
                "Your forms, by probability:"
                if self.rivals is None
                else "Your forms beside the one that was found, by probability:"
            )
            lines += [
                f"  {row.probability:4.0%}  {row.Index}: {row.fit.model:.4short}"
                for row in self.comparison.itertuples()
            ]
        if self.suggestions is not None:
            lines += [
                "Measure next:",
                *(f"  {line}" for line in self.suggestions.to_string(index=False).splitlines()),
            ]
        return lines


def named_forms(options: Namespace, data: Selection) -> dict[str, str | Model]:
    """Checks the flags too, so that a slip costs no search."""
    if options.suggest is not None:
        check_count("--suggest", options.suggest, 1)
    elif options.candidates:
        raise ValueError("--candidates has the rows for --suggest to choose from; pass that too.")
    named: dict[str, str | Model] = {}
    for entry in options.compare or ():
        name, equals, text = entry.partition("=")
        if not equals or text.startswith("="):
            name = text = entry
        Model.parse(text)
        named[name.strip()] = forms.get(text) or with_column_names(text, list(data.X))
    return named


def _candidates(models: list[Model], data: Selection, options: Namespace) -> pd.DataFrame:
    """By default the file's rows, with each measured input spread evenly over its range."""
    if options.candidates:
        used = [name for model in models for name in model.schema.inputs]
        file = read(
            Namespace(**vars(options) | {"file": options.candidates, "sheet": None, "skip_rows": range(0)}),
            list(map(source_of, used)),
            used,
        )
        return inputs_for(file.frame, used, options)
    rng = np.random.default_rng(0)
    count = max(_CANDIDATES, options.suggest)
    rows = data.X.iloc[rng.integers(len(data.y), size=count)].reset_index(drop=True)
    for name in dict.fromkeys(name for model in models for name in model.ranges):
        low, high = data.X[name].min(), data.X[name].max()
        shares = rng.permutation(np.linspace(0, 1, count))
        if rows[name].dtype.kind == "f":
            spans_decades = 0 < 100 * low < high
            values = low * (high / low) ** shares if spans_decades else low + shares * (high - low)
            # Three digits of the range, at its finest spacing, give numbers that one can set on an instrument.
            span = np.diff(np.sort(values)).min() * _CANDIDATES
            rows[name] = values.round(2 - int(np.floor(np.log10(span or 1))))
        else:
            rows[name] = pd.Series(low + pd.Series(shares) * (high - low)).dt.round("s")
    return rows[[name for name in rows if any(name in model.variables for model in models)] or list(rows)]


def answer_questions(regressor: SymbolicRegressor, data: Selection, options: Namespace) -> Answers:
    rivals = regressor.rivals()
    comparison = suggestions = None
    if named := named_forms(options, data):
        loss = regressor.model_.loss
        settings = {
            "loss": loss,
            "group": regressor.group,
            "time": regressor.time,
            "sample_weight": data.weights,
        }
        comparison = compare_formulas(
            {"found": regressor.model_} | named, data.X, data.y, **settings, **data.measurements
        )
    if options.suggest:
        suggestions = regressor.suggest(_candidates(list(rivals["model"]), data, options), options.suggest)
    return Answers(rivals, comparison, suggestions)
