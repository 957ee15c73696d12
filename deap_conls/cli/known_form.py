"""`deap-conls fit --formula`: the parameters of a known form, fitted to all rows."""

import json
import math
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from ..analysis.comparison import compare_formulas
from ..analysis.known_forms import fit_formula
from ..analysis.standard_forms import forms
from ..data.names import split_unit
from ..data.table_files import TableFile
from ..results.fit import Fit
from ..results.model import Model
from ..runtime.storage import Json, write_atomically
from ..trees.parsing import parse
from ..trees.text import quote
from .columns import find_column, located
from .knowledge import loss_of, with_column_names
from .questions import Answers, named_forms
from .selection import Selection, select

FORMAT, VERSION = "deap_conls.fit_formula", 1
_ONLY_FOR_A_SEARCH = (
    "classify holdout units target_unit template monotonic target_bounds domain known_point required max_time "
    "max_evaluations algorithm functions max_length complexity costs pick checkpoint suggest candidates front ensemble"
).split()


def _formula_and_rows(file: TableFile, options: Namespace, notes: list[str]) -> tuple[str, Selection]:
    """Columns that the formula does not name are not read, so their gaps cost no rows."""
    text, named = forms.get(options.formula), [name for name in file.frame if split_unit(name)[0] == "x"]
    if text is None:
        text = with_column_names(options.formula, [name for name in file.frame if name != options.target])
        names = parse(text)[1]
        named = [name for name in file.frame if {name, split_unit(name)[0]}.intersection(names)]
        if not named and "x" not in names:
            raise ValueError(
                f"--formula {options.formula!r} names no column, and is none of the standard forms: {', '.join(forms)}."
            )
    elif options.columns or options.target in named:
        named = []
    data = select(file, Namespace(**vars(options) | {"columns": options.columns or named}), notes)
    if others := [name for name in named if name not in data.X]:
        raise ValueError(
            f"The formula names the column {others[0]!r}, which is no input. If it is a constant, give it another name."
        )
    set_aside = {find_column(data.X, name) for name in (options.group, options.time) if name}
    if not named and len(inputs := [name for name in data.X if name not in set_aside]) > 1:
        raise ValueError(f"Say with --columns which of {', '.join(map(repr, inputs[:20]))} is x.")
    for name, column in data.X.items():
        if name not in set_aside and column.isna().any():
            raise ValueError(
                f"Column {name!r} has a missing value in row {column.isna().idxmax()}. "
                "Pass --drop-missing to leave such rows out."
            )
    return text, data


def _starts(options: Namespace) -> dict[str, float]:
    entries = options.starting_formulas or ()
    try:
        return {name.strip(): float(value) for name, value in (entry.split("=") for entry in entries)}
    except ValueError:
        raise ValueError(
            f"With --formula, --start takes a value such as k=0.5, and not {' '.join(entries)!r}."
        ) from None


def _as_json(fit: Fit[Model], target: str) -> Json:
    table = fit.to_frame().map(lambda value: value if math.isfinite(value) else math.nan)
    noise = fit._noise_of(0)
    return {
        "format": FORMAT,
        "version": VERSION,
        "target": target,
        "form": fit.formula,
        "formula": str(fit.model),
        "parameters": table.astype(object).where(table.notna(), None).to_dict("index"),
        "other_solutions": fit.other_solutions,
        "rss": fit.rss,
        "degrees_of_freedom": fit.degrees_of_freedom,
        "noise": asdict(noise) | {"description": str(noise)},
        "warnings": fit._warnings(),
    }


def run(file: TableFile, options: Namespace, notes: list[str]) -> int:
    for name in _ONLY_FOR_A_SEARCH:
        if getattr(options, name) or (name == "units" and options.units is not None):
            raise ValueError(f"--{name.replace('_', '-')} is for a search, and cannot go with --formula.")
    text, data = _formula_and_rows(file, options, notes)
    target, others = str(data.y.name), named_forms(options, data)
    print(*notes, sep="\n", end="\n" if notes else "", file=sys.stderr)
    settings: Json = data.measurements | {
        "loss": loss_of(options),
        "group": options.group and find_column(data.X, options.group),
        "time": options.time and find_column(data.X, options.time),
        "sample_weight": data.weights,
        "seed": options.random_state,
        "start": _starts(options),
    }
    fit, answers = fit_formula(text, data.X, data.y, **settings), Answers()
    # The files come first: a closed pipe must not cost the run.
    if options.output:
        located(fit.model, file, target, options).save(options.output)
    if others:
        answers = Answers(
            None, compare_formulas({options.formula: text} | others, data.X, data.y, **settings)
        )
    summary = f"{quote(target)} = {fit.summary()}"
    if options.report:
        from .report import render_known_form

        write_atomically(
            options.report, render_known_form(Path(options.file).name, fit, summary, notes, data, answers)
        )
    if options.json:
        comparison = answers.to_json()["comparison"]
        print(json.dumps(_as_json(fit, target) | {"comparison": comparison, "notes": notes}, indent=1))
    else:
        details = [f"{quote(target)} = {fit.model}", fit.to_frame().to_string()] if options.verbose else []
        print(f"Read {len(data.y):,} rows.", "", summary, *details, *answers.lines(), sep="\n")
    return 0
