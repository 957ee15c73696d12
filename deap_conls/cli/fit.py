"""`deap-conls fit`."""

import json
import math
import sys
import warnings
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..data.encoding import encoded_table
from ..data.table_files import TableFile
from ..estimators.classifier import SymbolicClassifier
from ..estimators.regressor import SymbolicRegressor
from ..fitting.likelihoods import find_likelihood
from ..results.classes import ClassFormulas
from ..results.exports.spreadsheet import column_letters
from ..results.front import Front
from ..results.model import Model
from ..runtime.checks import check_range
from ..runtime.storage import Json, write_atomically
from .columns import find_column, holds_labels, read
from .knowledge import knowledge_of
from .main import INTERRUPTED
from .paths import check_outputs
from .questions import Answers, answer_questions, named_forms
from .screen import Estimator, answer
from .selection import Selection, select

FORMAT, VERSION = "deap_conls.fit", 1
_FEWEST_ROWS_TO_HOLD_OUT = 20


def _split(data: Selection, options: Namespace) -> tuple[Selection, Selection | None]:
    rows = len(data.y)
    share = (0.2 if rows >= _FEWEST_ROWS_TO_HOLD_OUT else 0.0) if options.holdout is None else options.holdout
    check_range("--holdout", share, 0, 0.9)
    check_range("--seed", options.random_state, 0, 2**32 - 1)
    group, held = options.group and find_column(data.X, options.group), np.zeros(rows, bool)
    held[
        np.random.default_rng(options.random_state).permutation(rows)[
            : min(math.ceil(share * rows), rows - 1)
        ]
    ] = True
    if options.time:
        times = data.X[find_column(data.X, options.time)]
        places = (times.groupby(data.X[group], dropna=False) if group else times).rank(
            pct=True, method="first"
        )
        held = (places > 1 - share + 1e-9).to_numpy(copy=True)
    # The search must see every level, every class and a column's gaps, or it would have no rule for them.
    kinds = [
        column if holds_labels(column) or name == group else column.isna() for name, column in data.X.items()
    ]
    for kind in (*kinds, *([data.y] if options.classify else [])):
        held &= (kind.isin(kind[~held]) | kind.duplicated()).to_numpy()
    if data.censored is not None:  # only a measured value has an error to score
        held &= bool((data.censored[held] == 0).any())
    return data.take(~held), data.take(held) if held.any() else None


def _estimator(options: Namespace, knowledge: Json) -> Estimator:
    estimator = (SymbolicClassifier if options.classify else SymbolicRegressor)(progress=not options.quiet)
    arguments = {name: value for name, value in (vars(options) | knowledge).items() if value is not None}
    for name in (
        ("loss", "sigma", "ensemble", "target_unit", "time", "sigma_x", "compare", "suggest")
        if options.classify
        else ()
    ):
        if name in arguments:
            raise ValueError(
                f"--{name.replace('_', '-')} is for a target of numbers, and cannot go with --classify."
            )
    return estimator.set_params(
        **{name: arguments[name] for name in estimator.get_params() if name in arguments}
    )


def _scores(estimator: Estimator, part: Selection | None, name: str) -> Json:
    scores: Json = {f"{name}_rows": len(part.y) if part else 0}
    if isinstance(estimator, SymbolicRegressor):
        return scores | {f"{name}_nmse": part and estimator.model_.nmse(*part.measured()[:3])}
    if part is None:
        return scores | {f"{name}_accuracy": None, f"{name}_log_loss": None}
    probabilities = estimator.predict_proba(part.X)
    is_true = part.y.to_numpy(dtype=object)[:, None] == estimator.classes_.astype(object)
    with np.errstate(all="ignore"):
        log_loss = float(np.average(-np.log(np.nan_to_num(probabilities[is_true])), weights=part.weights))
    right = is_true[np.arange(len(is_true)), np.nan_to_num(probabilities).argmax(axis=1)]
    return scores | {
        f"{name}_accuracy": float(np.average(right, weights=part.weights)),
        f"{name}_log_loss": log_loss,
    }


def _save(estimator: Estimator, front: Front | None, file: TableFile, options: Namespace) -> None:
    def located(model: Model) -> Model:
        cells = {name: f"{column_letters(file.places[name])}{file.first_row}" for name in model.variables}
        return model.with_training(target=find_column(file.frame, options.target), cells=cells)

    if options.output and isinstance(estimator, SymbolicClassifier):
        formulas = estimator.formulas_
        ClassFormulas(formulas.classes, list(map(located, formulas.models.values()))).save(options.output)
    if options.output and isinstance(estimator, SymbolicRegressor):
        located(estimator.model_).save(options.output)
    if options.front and front is not None:
        front.mapped(located).save(options.front)
    if options.ensemble:
        estimator.ensemble_.save(options.ensemble)


def run(options: Namespace) -> int:
    check_outputs(
        [options.output, options.front, options.ensemble, options.report, options.checkpoint],
        [options.file, *filter(None, [options.candidates])],
    )
    groups = [options.group, options.target] if options.classify else [options.group]
    file = read(options, [options.target, *(options.columns or ())], groups=groups)
    notes = file.notes + [
        f"Left out {len(file.empty_rows)} empty row(s), the first being row {row}."
        for row in file.empty_rows[:1]
    ]
    data = select(file, options, notes)
    estimator = _estimator(options, knowledge_of(options, data, file.units))
    named_forms(options)
    if estimator.monotonic or estimator.target_bounds or estimator.known_points:
        estimator._wider_ranges = {
            name: (x.min(), x.max()) for name, x in data.X.items() if x.dtype.kind == "f"
        }
    if not options.classify:
        # A bad count or sigma is an error in a held-out row too.
        table = encoded_table({"": np.zeros(len(data.y))}, data.y, data.weights, data.sigma)
        find_likelihood("squared_error" if options.loss in (None, "auto") else options.loss, table)
    elif options.front and data.y.nunique() > 2:
        raise ValueError("--front saves the alternatives to one formula, and so needs two classes.")
    train, held_out = _split(data, options)
    for note in notes:
        print(note, file=sys.stderr)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", UserWarning)
        estimator.fit(train.X, train.y, train.weights, **({} if options.classify else train.measurements))
    front = estimator.front_ if isinstance(estimator.front_, Front) else None
    if front and held_out:
        X, y, weights = held_out.measured()[:3]
        front = front.validate(
            X, y == estimator.classes_[1] if isinstance(estimator, SymbolicClassifier) else y, weights
        )
    result: Json = {
        "format": FORMAT,
        "version": VERSION,
        "target": train.y.name,
        "formula": str(estimator.model_),
    }
    if isinstance(estimator, SymbolicRegressor):
        result["noise"] = asdict(estimator.noise_) | {"description": str(estimator.noise_)}
    result |= _scores(estimator, train, "train") | _scores(estimator, held_out, "holdout")
    result |= {
        "interrupted": estimator.logbook_.stop_reason == "interrupted",
        "stop_reason": estimator.logbook_.stop_reason,
    }
    result |= {"notes": notes, "warnings": list(dict.fromkeys(str(warning.message) for warning in raised))}
    result |= {
        "parameters": estimator.parameters_,
        "holes": {name: str(hole) for name, hole in estimator.holes_.items()},
    }
    # The files come first: a closed pipe must not cost the run.
    answers = Answers()
    try:
        _save(estimator, front, file, options)
        if isinstance(estimator, SymbolicRegressor):
            answers = answer_questions(estimator, train, options)
    finally:
        if options.json:
            finite = {name: None if value == math.inf else value for name, value in result.items()}
            rows = [
                {"formula": entry["formula"], **entry["scores"]}
                for entry in (front._to_json() if front else ())
            ]
            print(json.dumps(finite | answers.to_json() | {"front": rows}, indent=1))
            for warning in result["warnings"]:
                print(f"deap-conls: {warning}", file=sys.stderr)
        else:
            print(
                answer(estimator, front, result, list(train.X), options.verbose), *answers.lines(), sep="\n"
            )
    if options.report:
        from .report import render

        write_atomically(
            options.report,
            render(Path(options.file).name, estimator, front, result, train, held_out, answers),
        )
    return INTERRUPTED if result["interrupted"] else 0
