"""`deap-conls fit`: a search that is scored on rows held out, and then one that goes on from it on all rows."""

import json
import math
import sys
import warnings
from argparse import Namespace
from copy import copy
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import cast

from ..data.gap_codes import GapCodeWarning
from ..data.table_files import TableFile
from ..estimators.classifier import SymbolicClassifier
from ..estimators.regressor import SymbolicRegressor
from ..results.classes import ClassFormulas
from ..results.front import Front
from ..results.model import Model
from ..runtime.storage import Json, write_atomically
from ..search.schedule.running import DEFAULT_EVALUATIONS
from . import known_form
from .columns import located, names_in, read
from .holdout import Estimator, errors_by_form, scores, scores_without_outliers, split, with_validation
from .knowledge import knowledge_of, loss_of
from .main import INTERRUPTED
from .paths import check_outputs
from .questions import Answers, answer_questions, named_forms
from .screen import answer
from .selection import Selection, select

FORMAT, VERSION = "deap_conls.fit", 1
_ONLY_FOR_NUMBERS = ("loss", "sigma", "ensemble", "target_unit", "time", "sigma_x", "compare", "suggest")
# Of the budget. The search on all rows starts from the formulas of the first, and mostly has to refit them.
_REFIT_SHARE = 0.1
_NOT_REFITTED = "The search was interrupted before the refit, so the formula has not seen the rows held out."


def _loss_and_costs(options: Namespace) -> Json:
    """The estimator's arguments for the flags that are spelled in another way."""
    arguments: Json = {"loss": loss_of(options)}
    if options.costs:
        if options.complexity:
            raise ValueError("--costs is a measure of complexity, and cannot go with --complexity.")
        try:
            arguments["complexity"] = {
                name: float(cost) for name, cost in (c.split("=") for c in options.costs)
            }
        except ValueError:
            raise ValueError(
                f"--costs takes entries such as exp=3, and not {' '.join(options.costs)!r}."
            ) from None
    return arguments


def _estimator(options: Namespace, knowledge: Json) -> Estimator:
    estimator = (SymbolicClassifier if options.classify else SymbolicRegressor)(progress=not options.quiet)
    given = vars(options) | knowledge | _loss_and_costs(options)
    arguments = {name: value for name, value in given.items() if value is not None}
    for name in _ONLY_FOR_NUMBERS:
        if options.classify and name in arguments:
            raise ValueError(
                f"--{name.replace('_', '-')} is for a target of numbers, and cannot go with --classify."
            )
    return estimator.set_params(
        **{name: arguments[name] for name in estimator.get_params() if name in arguments}
    )


def _fit(estimator: Estimator, rows: Selection) -> list[str]:
    """Returns the warnings."""
    measurements = rows.measurements if isinstance(estimator, SymbolicRegressor) else {}
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", GapCodeWarning)  # --missing and --not-missing have settled these
        estimator.fit(rows.X, rows.y, rows.weights, **measurements)
    return list(dict.fromkeys(str(warning.message) for warning in raised))


def _refit_checkpoint(options: Namespace) -> str | None:
    """A checkpoint belongs to its rows, so the search on all rows has one of its own."""
    return options.checkpoint and f"{options.checkpoint}.refit"


def _was_interrupted(estimator: Estimator) -> bool:
    return estimator.logbook_.stop_reason == "interrupted"


def _fit_score_and_refit(
    estimator: Estimator, data: Selection, options: Namespace
) -> tuple[Selection, Front | None, Json]:
    """Returns the rows that the estimator has seen in the end, its front, and the scores and warnings."""
    train, held_out = split(data, options)
    is_timed = options.max_time is not None and options.max_time > 0
    if held_out and is_timed:
        estimator.set_params(max_time=(1 - _REFIT_SHARE) * options.max_time)
    raised = _fit(estimator, train)
    first_model = cast(Model, estimator.model_)
    result = scores(estimator, train, "train") | scores(estimator, held_out, "holdout")
    result["stop_reason"] = estimator.logbook_.stop_reason
    result["holdout_formula"] = held_out and str(first_model)
    errors = errors_by_form(estimator, held_out) if held_out else {}

    seen = train
    if held_out and _was_interrupted(estimator):
        raised.append(_NOT_REFITTED)
    elif held_out:
        seen = data
        if is_timed:
            estimator.set_params(max_time=_REFIT_SHARE * options.max_time)
        if options.max_evaluations or not is_timed:
            evaluations = _REFIT_SHARE * (options.max_evaluations or DEFAULT_EVALUATIONS)
            estimator.set_params(max_evaluations=math.ceil(evaluations))
        raised = _fit(estimator.set_params(warm_start=True, checkpoint=_refit_checkpoint(options)), data)
    if _was_interrupted(estimator):
        result["stop_reason"] = "interrupted"
    result |= scores(estimator, seen, "final")
    if isinstance(estimator, SymbolicRegressor):
        outliers = estimator.noise_.outliers
        result |= scores_without_outliers(estimator.model_, seen, outliers, "final")
        result |= scores_without_outliers(first_model, train, outliers, "train")
        if held_out:
            result |= scores_without_outliers(first_model, held_out, outliers, "holdout")
    front = estimator.front_ if isinstance(estimator.front_, Front) else None
    if front and held_out:
        front = with_validation(front, errors)
    return seen, front, result | {"warnings": raised}


def _save(
    estimator: Estimator, front: Front | None, file: TableFile, target: str, options: Namespace
) -> None:
    in_file = partial(located, file=file, target=target, options=options)
    if options.output and isinstance(estimator, SymbolicClassifier):
        formulas = estimator.formulas_
        ClassFormulas(formulas.classes, list(map(in_file, formulas.models.values()))).save(options.output)
    if options.output and isinstance(estimator, SymbolicRegressor):
        in_file(estimator.model_).save(options.output)
    if options.front and front is not None:
        front.mapped(in_file).save(options.front)
    if options.ensemble:
        ensemble = copy(estimator.ensemble_)
        ensemble.models = tuple(map(in_file, ensemble.models))
        ensemble.save(options.ensemble)


def _description(estimator: Estimator, target: str) -> Json:
    result: Json = {
        "format": FORMAT,
        "version": VERSION,
        "target": target,
        "formula": str(estimator.model_),
        "parameters": estimator.parameters_,
        "holes": {name: str(hole) for name, hole in estimator.holes_.items()},
        "interrupted": _was_interrupted(estimator),
    }
    if isinstance(estimator, SymbolicRegressor):
        result["noise"] = asdict(estimator.noise_) | {"description": str(estimator.noise_)}
    return result


def _print_json(result: Json, front: Front | None, answers: Answers) -> None:
    finite = {name: None if value == math.inf else value for name, value in result.items()}
    entries = front._to_json() if front else []
    rows = [{"formula": entry["formula"], **entry["scores"]} for entry in entries]
    print(json.dumps(finite | answers.to_json() | {"front": rows}, indent=1))
    for warning in result["warnings"]:
        print(f"deap-conls: {warning}", file=sys.stderr)


def run(options: Namespace) -> int:
    outputs = [options.output, options.front, options.ensemble, options.report, options.checkpoint]
    check_outputs([*outputs, _refit_checkpoint(options)], [options.file, *filter(None, [options.candidates])])
    groups = [options.group, options.target] if options.classify else [options.group]
    targets = names_in(options.target)
    file = read(options, [*targets, *(options.columns or ())], targets, groups)
    notes = list(file.notes)
    if file.empty_rows:
        notes.append(
            f"Left out {len(file.empty_rows)} empty row(s), the first being row {file.empty_rows[0]}."
        )
    if options.formula is not None:
        return known_form.run(file, options, notes)
    data = select(file, options, notes)
    estimator = _estimator(options, knowledge_of(options, data, file))
    named_forms(options, data)
    if options.classify and options.front and data.y.nunique() > 2:
        raise ValueError("--front saves the alternatives to one formula, and so needs two classes.")
    for note in notes:
        print(note, file=sys.stderr)

    seen, front, findings = _fit_score_and_refit(estimator, data, options)
    result = _description(estimator, str(data.y.name)) | findings | {"notes": notes}
    # The files come first: a closed pipe must not cost the run.
    answers = Answers()
    try:
        _save(estimator, front, file, str(data.y.name), options)
        if isinstance(estimator, SymbolicRegressor):
            answers = answer_questions(estimator, seen, options)
    finally:
        if options.json:
            _print_json(result, front, answers)
        else:
            print(answer(estimator, front, result, list(data.X), options.verbose), *answers.lines(), sep="\n")
    if options.report:
        from .report import render

        write_atomically(
            options.report, render(Path(options.file).name, estimator, front, result, seen, answers)
        )
    return INTERRUPTED if result["interrupted"] else 0
