"""`deap-conls predict`."""

import csv
import io
import sys
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..data.derived import Derived, is_measured, source_of
from ..results.classes import ClassFormulas
from ..results.ensemble import Ensemble
from ..results.exports.code import holds_text
from ..results.front import Front
from ..results.model import Model
from ..runtime.storage import write_atomically
from .columns import find_column, numbers, read
from .paths import check_outputs
from .show import load, models_in


def _as_cell(label: object) -> str:
    """A spreadsheet would run a label that starts like a formula."""
    if not isinstance(label, str):
        return f"{label:.15g}" if isinstance(label, float) else str(label)
    return "'" * label.startswith(("=", "+", "-", "@", "\t")) + label


def _columns(
    stored: Model | Ensemble | ClassFormulas, inputs: pd.DataFrame
) -> tuple[list[str], list[Sequence[object]], np.ndarray]:
    """The header, the rows, and which of them are finite."""
    X = inputs if len(inputs.columns) else {"": np.zeros(len(inputs))}
    if not isinstance(stored, ClassFormulas):
        values = stored.predict(X)
        return ["prediction"], [[value] for value in values.tolist()], np.isfinite(values)
    probabilities = stored.predict_proba(X)
    finite = np.isfinite(probabilities).all(axis=1)
    labels = [
        _as_cell(stored.classes[k]) * known
        for k, known in zip(probabilities.argmax(axis=1), finite.tolist(), strict=True)
    ]
    header = ["prediction", *(f"probability of {_as_cell(label)}" for label in stored.classes)]
    return header, [[label, *row] for label, row in zip(labels, probabilities.tolist(), strict=True)], finite


def run(options: Namespace) -> int:
    check_outputs([options.output], [options.file, options.model])
    stored = stored.pick() if isinstance(stored := load(options), Front) else stored
    used = [name for model in models_in(stored) for name in model._positions]
    variables = list(dict.fromkeys(map(source_of, used)))
    file = read(options, variables, [source_of(name) for name in used if holds_text(name)])
    measured = {source_of(name) for name in used if is_measured(name)}
    inputs = file.frame[[]].copy()
    for name in variables:
        column = find_column(file.frame, name)
        inputs[name] = numbers(file.frame, column) if name in measured else file.frame[column]
    without_rule = inputs[
        [name for name in variables if name in used and not isinstance(name, Derived)]
    ].isna()
    if without_rule.any(axis=None) and not options.keep_missing:
        line = without_rule.any(axis=1).idxmax()
        raise ValueError(
            f"Column {without_rule.loc[line].idxmax()!r} has a missing value in row {line}, and the model has "
            "no rule for its gaps. Pass --keep-missing to leave such rows' predictions empty."
        )
    inputs = inputs.dropna() if options.keep_missing else inputs
    header, rows, finite = _columns(stored, inputs)
    notes = file.notes + [
        f"{len(file.empty_rows)} empty row(s), the first being row {row}, have empty predictions."
        for row in file.empty_rows[:1]
    ]
    notes += [
        f"The formula is not finite in {np.sum(~finite)} row(s), the first being row {row}."
        for row in inputs.index[~finite][:1]
    ]
    for note in notes:
        print(note, file=sys.stderr)
    by_line, text = dict(zip(inputs.index, rows, strict=True)), io.StringIO()
    lines = sorted([*file.frame.index, *file.empty_rows])
    csv.writer(text, lineterminator="\n").writerows(
        [header, *(by_line.get(line, [""] * len(header)) for line in lines)]
    )
    if options.output:
        write_atomically(options.output, text.getvalue())
    else:
        sys.stdout.write(text.getvalue())
    return 0
