"""`deap-conls fit`."""

import json
import math
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..data.tables import make_table
from ..estimators.regressor import SymbolicRegressor
from ..fitting.likelihoods import find_likelihood
from ..runtime.checks import check_range
from ..runtime.storage import Json, write_atomically
from ..trees.text import quote
from .columns import Selection, read, select
from .main import INTERRUPTED
from .paths import check_outputs

FORMAT, VERSION = "deap_conls.fit", 1
_FEWEST_ROWS_TO_HOLD_OUT = 20


def _split(data: Selection, options: Namespace) -> tuple[Selection, Selection | None]:
    rows = len(data.y)
    share = (0.2 if rows >= _FEWEST_ROWS_TO_HOLD_OUT else 0.0) if options.holdout is None else options.holdout
    check_range("--holdout", share, 0, 0.9)
    check_range("--seed", options.random_state, 0, 2**32 - 1)
    held = np.zeros(rows, bool)
    held[
        np.random.default_rng(options.random_state).permutation(rows)[
            : min(math.ceil(share * rows), rows - 1)
        ]
    ] = True

    def part(chosen: np.ndarray) -> Selection:
        weights, sigma = (None if column is None else column[chosen] for column in (data.weights, data.sigma))
        return Selection(data.X[chosen], data.y[chosen], weights, sigma, data.notes)

    return part(~held), part(held) if held.any() else None


def run(options: Namespace) -> int:
    check_outputs([options.output, options.front, options.report, options.checkpoint], [options.file])
    data = select(read(options), options)
    # A bad count or sigma is an error in a held-out row too.
    table = make_table(data.X, data.y, data.weights, sigma=data.sigma)
    find_likelihood("squared_error" if options.loss in (None, "auto") else options.loss, table)
    train, held_out = _split(data, options)
    for note in train.notes:
        print(note, file=sys.stderr)
    regressor = SymbolicRegressor(progress=not options.quiet)
    regressor.set_params(
        **{
            name: value
            for name in regressor.get_params()
            if (value := getattr(options, name, None)) is not None
        }
    )
    regressor.fit(train.X, train.y, train.weights, train.sigma)
    model, front = (
        regressor.model_,
        regressor.front_.validate(*held_out[:3]) if held_out else regressor.front_,
    )
    result: Json = {
        "format": FORMAT,
        "version": VERSION,
        "target": train.y.name,
        "formula": str(model),
        "noise": asdict(regressor.noise_) | {"description": str(regressor.noise_)},
        "train_rows": len(train.y),
        "train_nmse": model.nmse(*train[:3]),
        "holdout_rows": len(held_out.y) if held_out else 0,
        "holdout_nmse": model.nmse(*held_out[:3]) if held_out else None,
        "interrupted": regressor.logbook_.stop_reason == "interrupted",
        "notes": train.notes,
    }
    # The files come first: a closed pipe must not cost the run.
    try:
        if options.output:
            model.save(options.output)
        if options.front:
            front.save(options.front)
    finally:
        if options.json:
            finite = {name: None if value == math.inf else value for name, value in result.items()}
            print(
                json.dumps(
                    finite | {"front": [{"formula": e["formula"], **e["scores"]} for e in front._to_json()]},
                    indent=1,
                )
            )
        else:
            print(f"{front!r}\n\n{quote(result['target'])} = {model}", *summary(result), sep="\n")
    if options.report:
        from .report import render

        write_atomically(
            options.report,
            render(
                Path(options.file).name,
                result["target"],
                summary(result),
                model,
                front,
                train,
                held_out,
                regressor.logbook_,
            ),
        )
    return INTERRUPTED if result["interrupted"] else 0


def summary(result: Json) -> list[str]:
    lines = [f"noise: {result['noise']['description']}"]
    for label, part in (("training", "train"), ("held-out", "holdout")):
        nmse, rows = result[f"{part}_nmse"], result[f"{part}_rows"]
        lines.append(
            f"{label}: NMSE {nmse:.4g}, R2 {1 - nmse:.6f} on {rows} rows" if rows else f"{label}: no rows"
        )
    return lines
