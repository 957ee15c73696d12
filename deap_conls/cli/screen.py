"""The answer of `deap-conls fit`, on one screen."""

import textwrap
from collections.abc import Sequence
from typing import cast

from ..estimators.classifier import SymbolicClassifier
from ..results.front import Front
from ..results.model import Model
from ..runtime.storage import Json
from ..trees.text import quote
from .holdout import Estimator

_WIDTH = 100
# This leaves room on a screen of 35 lines for the first and last line, notes on what was left out, and the prompt.
_HEIGHT = 26
_LINES_OF_FORMULA = 5
_LINES_OF_CONSTANTS = 6
_LINES_OF_TEMPLATE = 5
_LINES_OF_CLASSES = 18
_LINES_OF_WARNINGS = 7
_FIGURES = {
    "reduced_chi_squared": "chi-squared per degree of freedom",
    "reduced_deviance": "deviance per degree of freedom",
}
_SETTLED = "The search stopped early: nothing had improved for long, and what is left looks like noise."


def _wrapped(text: str, most: int) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, subsequent_indent="    ", max_lines=most, placeholder=" ...", break_on_hyphens=False
    )


def _all_wrapped(texts: Sequence[str], most_for_each: int) -> list[str]:
    return [line for text in texts for line in _wrapped(text, most_for_each)]


def _cut(line: str) -> str:
    return line if len(line) <= _WIDTH else line[: _WIDTH - 4] + " ..."


def _scores_in_words(result: Json, part: str) -> str:
    scores = {name.removeprefix(f"{part}_"): result[name] for name in result if name.startswith(f"{part}_")}
    if "accuracy" in scores:
        return f"{scores['accuracy']:.1%} right, log loss {scores['log_loss']:.4g} on {scores['rows']} rows"
    text = f"NMSE {scores['nmse']:.4g}, R2 {1 - scores['nmse']:.6f}"
    if "deviance_explained" in scores:
        text = f"{scores['deviance_explained']:.1%} of deviance explained, NMSE {scores['nmse']:.4g}"
    if "median_relative_error" in scores:
        text = f"median error {scores['median_relative_error']:.2%}, {text}"
    text += f" on {scores['rows']} rows"
    return f"{text} less {scores['outliers']} outlier(s)" if "outliers" in scores else text


def score_lines(result: Json) -> list[str]:
    training = f"training: {_scores_in_words(result, 'final')}"
    if not result["holdout_rows"]:
        return [training, "held-out: no rows"]
    was_refitted = result["final_rows"] > result["train_rows"]
    held_out = f"held-out: {_scores_in_words(result, 'holdout')}"
    return [training, f"{held_out}, before the refit on all" if was_refitted else held_out]


def alternatives(front: Front, chosen: Model) -> list[str]:
    """Those that span the front, simplest first. Where the size of the noise is known, the chosen one is among them."""
    frame, others = front.to_frame(), front.alternatives(chosen)
    extra = frame["description_length"] - frame["description_length"].min()
    column = next((name for name in frame if name in _FIGURES), "train_nmse")
    lines = [
        f"  {frame[column][i]:9.3g} {extra[i]:+9.1f}  "
        + ("(chosen)" if model == chosen else f"{model:.3short}")
        for i, model in enumerate(front)
        if model in others or (model == chosen and column in _FIGURES)
    ]
    head = f"Alternatives, with their {_FIGURES.get(column, 'training NMSE')} and their extra description length:"
    return [head, *lines] if lines else []


def _template_lines(estimator: Estimator) -> list[str]:
    lines = [f"  {name} = {value:.6g}" for name, value in estimator.parameters_.items()]
    lines += [f"  {name}({', '.join(hole.columns)}) = {hole:.6}" for name, hole in estimator.holes_.items()]
    return ["In the template:", *lines] if lines else []


def _closing_lines(result: Json) -> list[str]:
    return [*score_lines(result), _SETTLED] if result["stop_reason"] == "settled" else score_lines(result)


def _everything(estimator: Estimator, front: Front | None, result: Json) -> list[str]:
    summary = estimator.summary()
    lines = [repr(front), ""] if front else []
    if isinstance(estimator, SymbolicClassifier):
        lines.append(f"{estimator.formulas_}")
    else:
        lines.append(f"{quote(result['target'])} = {estimator.model_}")
    lines += ["", summary, *_template_lines(estimator), *_closing_lines(result)]
    return lines + [f"Warning: {text}" for text in result["warnings"] if text not in summary]


def _one_screen(estimator: Estimator, front: Front | None, result: Json) -> list[str]:
    """The formula and the warnings come first. Alternatives and rivals get the lines that are left."""
    warnings = list(result["warnings"])
    others: list[str] = []
    if isinstance(estimator, SymbolicClassifier) and front is None:
        formulas = f"{estimator.formulas_:.4short}".splitlines()
        lines = _all_wrapped(formulas, max(1, _LINES_OF_CLASSES // len(formulas)))[:_LINES_OF_CLASSES]
        lines.append(
            "A class's probability is exp(score) over the sum of all. Numbers are rounded to 4 digits."
        )
    else:
        findings = estimator._findings()[0]
        lines = [
            *_wrapped(findings.formula, _LINES_OF_FORMULA),
            *findings.constant_lines(_LINES_OF_CONSTANTS),
            *_all_wrapped(findings.standard_form, 2),
            *_all_wrapped(_template_lines(estimator)[:_LINES_OF_TEMPLATE], 1),
            *_all_wrapped([*findings.noise_lines(), findings.score_line()], 2),
        ]
        warnings += findings.warnings
        others += map(_cut, findings.rival_lines())
    lines += _all_wrapped(_closing_lines(result), 2)
    if front:
        others = [*map(_cut, alternatives(front, cast(Model, estimator.model_))), *others]
    warning_lines = _all_wrapped([f"Warning: {text}" for text in dict.fromkeys(warnings)], 3)[
        :_LINES_OF_WARNINGS
    ]
    others = others[: max(0, _HEIGHT - len(lines) - len(warning_lines))]
    if others and others[-1].endswith(":"):  # a heading whose lines did not fit
        others.pop()
    if others:
        lines += ["", *others]
    return [*lines, *warning_lines, "Pass --verbose for every digit, every constant and the whole front."]


def answer(
    estimator: Estimator, front: Front | None, result: Json, inputs: Sequence[str], verbose: bool
) -> str:
    rows = result["train_rows"] + result["holdout_rows"]
    read = f"Read {rows:,} rows, with the inputs {', '.join(inputs)}."
    if verbose:
        return "\n".join([read, "", *_everything(estimator, front, result)])
    return "\n".join([*_wrapped(read, 1), "", *_one_screen(estimator, front, result)])
