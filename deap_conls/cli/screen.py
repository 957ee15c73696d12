"""The answer of `deap-conls fit`, on one screen."""

import textwrap
from collections.abc import Sequence
from typing import cast

from ..estimators.classifier import SymbolicClassifier
from ..estimators.regressor import SymbolicRegressor
from ..results.front import Front
from ..results.model import Model
from ..runtime.storage import Json
from ..trees.text import quote

Estimator = SymbolicRegressor | SymbolicClassifier
# Notes on what was left out stand above this, and the prompt below.
_WIDTH, _HEIGHT = 100, 30
_ALTERNATIVES = 4
_SETTLED = "The search stopped early: nothing had improved for long, and what is left looks like noise."


def _wrapped(text: str, most: int) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, subsequent_indent="    ", max_lines=most, placeholder=" ...", break_on_hyphens=False
    )


def _cut(line: str) -> str:
    return line if len(line) <= _WIDTH else line[: _WIDTH - 4] + " ..."


def score_lines(result: Json) -> list[str]:
    lines = []
    for label, part in (("training", "train"), ("held-out", "holdout")):
        if not (rows := result[f"{part}_rows"]):
            lines.append(f"{label}: no rows")
        elif (nmse := result.get(f"{part}_nmse")) is not None:
            lines.append(f"{label}: NMSE {nmse:.4g}, R2 {1 - nmse:.6f} on {rows} rows")
        else:
            lines.append(
                f"{label}: {result[f'{part}_accuracy']:.1%} right, log loss {result[f'{part}_log_loss']:.4g} on {rows} rows"
            )
    return lines


def _alternatives(front: Front, chosen: Model) -> list[str]:
    """The best by the criterion, simplest first."""
    frame = front.to_frame()
    extra = frame["description_length"] - frame["description_length"].min()
    others = sorted([i for i in extra.sort_values().index if front[i] != chosen][:_ALTERNATIVES])
    error = "validation_nmse" if "validation_nmse" in frame else "train_nmse"
    lines = [f"  {frame[error][i]:9.3g} {extra[i]:+9.1f}  {front[i]:.3short}" for i in others]
    head = f"Alternatives, with their {'held-out' if error[0] == 'v' else 'training'} NMSE and their extra description length:"
    return [head, *map(_cut, lines)] if lines else []


def answer(
    estimator: Estimator, front: Front | None, result: Json, inputs: Sequence[str], verbose: bool
) -> str:
    read = (
        f"Read {result['train_rows'] + result['holdout_rows']:,} rows, with the inputs {', '.join(inputs)}."
    )
    parts = [f"  {name} = {value:.6g}" for name, value in result["parameters"].items()]
    parts += [f"  {name}({', '.join(hole.columns)}) = {hole:.6}" for name, hole in estimator.holes_.items()]
    parts = ["In the template:", *parts] if parts else []
    stopped = [_SETTLED] if result["stop_reason"] == "settled" else []
    if verbose:
        doubts = [f"Warning: {text}" for text in result["warnings"] if text not in estimator.summary()]
        exact = (
            f"{estimator.formulas_}"
            if isinstance(estimator, SymbolicClassifier)
            else f"{quote(result['target'])} = {estimator.model_}"
        )
        return "\n".join(
            [
                read,
                "",
                *([repr(front), ""] if front else []),
                exact,
                "",
                estimator.summary(),
                *parts,
                *score_lines(result),
                *stopped,
                *doubts,
            ]
        )
    if isinstance(estimator, SymbolicClassifier) and front is None:
        formulas = f"{estimator.formulas_:.4short}".splitlines()
        core = [line for text in formulas for line in _wrapped(text, max(1, 18 // len(formulas)))][:18]
        core.append(
            "A class's probability is exp(score) over the sum of all. Numbers are rounded to 4 digits."
        )
        doubts, rivals = [], []
    else:
        findings = estimator._findings()[0]
        core = [
            *_wrapped(findings.formula, 5),
            *findings.constant_lines(6),
            *(line for text in parts[:5] for line in _wrapped(text, 1)),
        ]
        core += [
            line for text in (*findings.noise_lines(), findings.score_line()) for line in _wrapped(text, 2)
        ]
        doubts, rivals = (
            findings.doubts,
            list(map(_cut, findings.rival_lines())),
        )
    doubts = [
        line
        for text in dict.fromkeys([*result["warnings"], *doubts])
        for line in _wrapped(f"Warning: {text}", 3)
    ][:7]
    lines = [*_wrapped(read, 1), "", *core, *score_lines(result), *stopped]
    others = [*rivals, *(_alternatives(front, cast(Model, estimator.model_)) if front else [])]
    others = others[: max(0, _HEIGHT - len(lines) - len(doubts) - 2)]
    others = others[:-1] if others and others[-1].endswith(":") else others
    return "\n".join(
        [
            *lines,
            *(["", *others] if len(others) > 1 else []),
            *doubts,
            "Pass --verbose for every digit, every constant and the whole front.",
        ]
    )
