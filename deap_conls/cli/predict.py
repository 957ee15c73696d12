"""`deap-conls predict`."""

import csv
import io
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from ..data.derived import Derived, Elapsed, source_of
from ..data.names import folded, split_unit
from ..results.classes import ClassFormulas
from ..results.ensemble import Ensemble
from ..results.front import Front
from ..results.inverse import inverse
from ..results.model import Model
from ..runtime.listing import first_few
from ..runtime.storage import write_atomically
from .columns import computed, find_column, formula_in, inputs_for, names_in, numbers, read, refuse_gap_codes
from .paths import check_outputs
from .show import load, models_in
from .summary_rows import without_summaries

Stored = Model | Ensemble | ClassFormulas
_INVERSE_LEVEL = 0.95


def _as_cell(label: object) -> str:
    """A spreadsheet would run a label that starts like a formula."""
    if not isinstance(label, str):
        return f"{label:.15g}" if isinstance(label, float) else str(label)
    return ("'" if label.startswith(("=", "+", "-", "@", "\t")) else "") + label


def _columns(
    stored: Stored, inputs: pd.DataFrame, level: float | None
) -> tuple[list[str], list[Sequence[object]], np.ndarray]:
    """The header, the rows, and which of them are finite."""
    X = inputs if len(inputs.columns) else {"": np.zeros(len(inputs))}
    if not isinstance(stored, ClassFormulas):
        columns = {"prediction": stored.predict(X)}
        if level is not None and isinstance(stored, Model):
            columns["lower"], columns["upper"] = stored.predict_interval(X, level)
        return (
            list(columns),
            np.column_stack(list(columns.values())).tolist(),
            np.isfinite(columns["prediction"]),
        )
    probabilities = stored.predict_proba(X)
    finite = np.isfinite(probabilities).all(axis=1)
    labels = [
        _as_cell(stored.classes[k]) if known else ""
        for k, known in zip(probabilities.argmax(axis=1), finite.tolist(), strict=True)
    ]
    header = ["prediction", *(f"probability of {_as_cell(label)}" for label in stored.classes)]
    return header, [[label, *row] for label, row in zip(labels, probabilities.tolist(), strict=True)], finite


def _stored(options: Namespace) -> Stored:
    loaded = load(options)
    stored = loaded.pick() if isinstance(loaded, Front) else loaded
    asked = {
        "--interval": options.interval is not None,
        "--inverse": options.inverse is not None,
        "--population": options.population,
    }
    if not isinstance(stored, Model):
        if flag := next((flag for flag in asked if asked[flag]), None):
            raise ValueError(
                f"{flag} needs a single formula for a target of numbers, as fit --output saves it."
            )
        return stored
    return stored.population() if options.population else stored


def _complete_rows(inputs: pd.DataFrame, used: Sequence[str], keep_missing: bool) -> pd.DataFrame:
    without_rule = inputs[
        [source_of(name) for name in used if isinstance(name, Elapsed) or not isinstance(name, Derived)]
    ].isna()
    if without_rule.any(axis=None) and not keep_missing:
        line = without_rule.any(axis=1).idxmax()
        raise ValueError(
            f"Column {without_rule.loc[line].idxmax()!r} has a missing value in row {line}, and the model has "
            "no rule for its gaps. Pass --keep-missing to leave such rows' predictions empty."
        )
    return inputs.dropna() if keep_missing else inputs


def _notes_on_ranges(stored: Stored, inputs: pd.DataFrame) -> list[str]:
    notes = {}
    for model in models_in(stored):
        if not (model.ranges and len(inputs)):
            continue
        for name, is_outside in model.schema.outside_ranges(inputs).items():
            if len(lines := inputs.index[is_outside]):
                listed = first_few(lines)
                span = model.schema.range_in_words(name)
                notes[name] = (
                    f"{len(lines)} row(s) ({listed}) lie outside the training range of {name}, {span}."
                )
    return list(notes.values())


def _predictions(stored: Stored, options: Namespace, notes: list[str]) -> list[Sequence[object]]:
    used = list(dict.fromkeys(name for model in models_in(stored) for name in model.schema.inputs))
    file = read(options, list(map(source_of, used)), used)
    notes += file.notes
    frame = without_summaries(file.frame, notes)
    # The interval also reads the columns of the model's rivals, where the file has them whole.
    inputs = _complete_rows(inputs_for(frame, used, options), used, options.keep_missing)
    for model in models_in(stored):
        for name, span in model.ranges.items():
            refuse_gap_codes(inputs[[name]], options, span)
    if options.interval is not None:
        others = frame.loc[inputs.index].select_dtypes("number").dropna(axis=1)
        inputs = inputs.join(others[[name for name in others if name not in inputs]])
    header, rows, finite = _columns(stored, inputs, options.interval)
    if empty := file.empty_rows:
        notes.append(f"{len(empty)} empty row(s), the first being row {empty[0]}, have empty predictions.")
    if len(undefined := inputs.index[~finite]):
        notes.append(
            f"The formula is not finite in {len(undefined)} row(s), the first being row {undefined[0]}."
        )
    notes += _notes_on_ranges(stored, inputs)
    by_line = dict(zip(inputs.index, rows, strict=True))
    return [
        header,
        *(by_line.get(line, [""] * len(header)) for line in sorted([*frame.index, *file.empty_rows])),
    ]


def _inverse(model: Model, options: Namespace, notes: list[str]) -> list[Sequence[object]]:
    """A row for each root, with the line of its reading. The variable to find is the one that the file lacks."""
    _ = model.training.uncertainty  # refuses a model that has none, before the file is read
    target = options.inverse or model.training.target
    targets = names_in(target) if target else []
    file = read(options, targets, [*model.schema.inputs, *targets])
    notes += file.notes
    frame = without_summaries(file.frame, notes)
    formula = None
    with suppress(
        ValueError
    ):  # a target such as log(p), whose readings may also stand in the file as they are
        formula = formula_in(frame, target) if target else None
    if formula:
        frame = frame.assign(**{str(target): computed(frame, *formula, options)})
    numeric = list(frame.select_dtypes("number"))
    if not options.inverse and target not in frame and len(numeric) == 1:
        target = numeric[0]
    if not target:
        raise ValueError("Name the column of the readings, as in --inverse signal.")
    readings = numbers(frame, find_column(frame, target))
    refuse_gap_codes(readings.to_frame(), options)
    present = {folded(split_unit(name)[0]) for name in frame}
    known = [
        name
        for name in model.schema.inputs
        if len(model.variables) > 1 and folded(split_unit(source_of(name))[0]) in present
    ]
    others = inputs_for(frame, known, options)
    level = _INVERSE_LEVEL if options.interval is None else options.interval
    if len(unknown := [name for name in model.variables if name not in others]) != 1:
        raise ValueError(
            f"--inverse finds one variable, so the file must have all but one of {', '.join(model.variables)}."
        )
    if readings.isna().any() and not options.keep_missing:
        raise ValueError(
            f"Column {readings.name!r} has a missing value in row {readings.isna().idxmax()}. Pass --keep-missing to skip it."
        )
    rows: list[Sequence[object]] = []
    for _, own in readings.dropna().groupby([others[name] for name in others] or (lambda _: 0), dropna=False):
        found = inverse(model, own, level, options.replicates, unknown[0], others.loc[own.index[0]].to_dict())
        rows += [
            [own.index[place], *cells]
            for place, *cells in found.astype(object).where(found.notna(), "").itertuples()
        ]
    return [
        ["row", _as_cell(readings.name), "estimate", "lower", "upper", "note"],
        *sorted(rows, key=lambda row: int(str(row[0]))),
    ]


def run(options: Namespace) -> int:
    check_outputs([options.output], [options.file, options.model])
    stored = _stored(options)
    options.missing = [*options.missing, *models_in(stored)[0].training.gap_markers]
    notes: list[str] = []
    if options.inverse is not None and isinstance(stored, Model):
        rows = _inverse(stored, options, notes)
    else:
        rows = _predictions(stored, options, notes)
    for note in notes:
        print(note, file=sys.stderr)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    if options.output:
        write_atomically(options.output, text.getvalue())
    else:
        sys.stdout.write(text.getvalue())
    return 0
