"""`deap-conls approximate`."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from html import escape
from pathlib import Path

from ..approximation.approximating import approximate
from ..approximation.domain import Range
from ..approximation.inputs import Subject, Where
from ..approximation.result import Approximation
from ..results.model import Model
from ..runtime.storage import write_atomically
from .columns import find_column, holds_labels, names_in, read
from .main import INTERRUPTED, NOT_MET
from .paths import check_outputs
from .selection import select

_EXPORTS: dict[str, Callable[[Model, str], str]] = {
    ".c": Model.to_c,
    ".f90": Model.to_fortran,
    ".py": Model.to_numpy,
}
_ARGUMENTS = (
    "max_error max_cost error norm functions dtype max_time max_evaluations random_state n_jobs checkpoint"
)
# What `fit` can be told of its columns, and this command cannot.
_AS_PLAIN_ROWS = dict.fromkeys("weights sigma sigma_x group time classify".split())


def _ranges(entries: list[str]) -> dict[str, Range]:
    ranges: dict[str, Range] = {}
    for entry in entries:
        name, _, text = entry.rpartition("=")
        try:
            low, high, *scale = text.split(":")
            ends = [float(Model.parse(end, ()).predict({"": [0]})[0]) for end in (low, high)]
        except ValueError:
            name = ""
        if not name or len(scale) > 1 or name.strip() in ranges:
            raise ValueError(
                f"--domain takes one entry for each input, such as x=0:5 or Re=4e3:1e8:log, and not {entry!r}."
            )
        ranges[name.strip()] = (ends[0], ends[1], scale[0]) if scale else (ends[0], ends[1])
    return ranges


def _costs(entries: list[str]) -> str | dict[str, float]:
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    try:
        return {name: float(cost) for name, cost in (entry.split("=") for entry in entries)}
    except ValueError:
        raise ValueError(
            f"--costs takes time, count, or entries such as div=10, and not {' '.join(entries)!r}."
        ) from None


def _table(options: Namespace, notes: list[str]) -> tuple[Subject, Where]:
    if not options.target:
        raise ValueError("A table needs --target, the column to approximate.")
    file = read(options, [*names_in(options.target), *(options.columns or ())])
    notes += file.notes
    # A gap in an input cannot be filled, since the error must hold on every row.
    X, y, _, _, censored, _ = select(
        file, Namespace(**vars(options), **_AS_PLAIN_ROWS, drop_missing=True), notes
    )
    if censored is not None:
        raise ValueError(
            f"The target holds a limit in row {censored.abs().idxmax()}, and an approximation needs values."
        )
    for name, column in X.items():
        if holds_labels(column) or column.dtype.kind in "Mm":
            raise ValueError(f"Column {name!r} holds no plain numbers. Leave it out with --exclude.")
    ranges = {find_column(X, name): own for name, own in _ranges(options.domain).items()}
    for name, (low, high, *_) in ranges.items():
        is_within = X[name].between(low, high)
        X, y = X[is_within], y[is_within]
    return y, X


def _subject(options: Namespace, notes: list[str]) -> tuple[Subject, Where]:
    source = options.file
    is_file = os.path.exists(source) or re.search(r"\.[A-Za-z]{2,8}$", source)
    if is_file and not source.lower().endswith(".json"):
        return _table(options, notes)
    if options.target or options.columns or options.exclude:
        raise ValueError("--target, --columns and --exclude are for a table, and not for a formula.")
    if not options.domain:
        raise ValueError("A formula needs the range of each input, as in --domain x=0:5.")
    return Model.load(source) if is_file else Model.parse(source), _ranges(options.domain)


def _report(source: str, result: Approximation, name: str, notes: list[str]) -> str:
    from .report import image, page

    table = result.front.to_frame().drop(columns="excess")
    parts = [
        f"<h1>An approximation of {escape(source)}</h1>",
        f"<pre>{escape(result.summary())}</pre>",
        *(f"<p>{escape(note)}</p>" for note in notes),
        image("The error", result.plot, (7, 3.6)),
        "<h2>Cheaper and more accurate formulas</h2>",
        image("The front", result.plot_front, (7, 3.6)),
        table.to_html(float_format="{:.4g}".format, border=0),
    ]
    for title, code in (("C", result.model.to_c(name)), ("Fortran", result.model.to_fortran(name))):
        parts += [f"<h2>{title}</h2>", f"<pre>{escape(code)}</pre>"]
    return page(source, parts)


def run(options: Namespace) -> int:
    outputs = [*options.code, options.output, options.front, options.report, options.checkpoint]
    check_outputs(outputs, [options.file] if os.path.exists(options.file) else [])
    for path in options.code:
        if Path(path).suffix.lower() not in _EXPORTS:
            raise ValueError(f"--code takes files that end in {', '.join(_EXPORTS)}, and not {path!r}.")
    for export in _EXPORTS.values():  # a name that is refused must not cost the search
        export(Model.parse("1"), options.name)
    notes = list[str]()
    subject, where = _subject(options, notes)
    print(*(f"deap-conls: {note}\n" for note in notes), sep="", end="", file=sys.stderr)
    given = {name: value for name in _ARGUMENTS.split() if (value := getattr(options, name)) is not None}
    result = approximate(subject, where, costs=_costs(options.costs), progress=not options.quiet, **given)
    print(result.summary())
    if options.output:
        result.model.save(options.output)
    if options.front:
        result.front.save(options.front)
    for path in options.code:
        write_atomically(path, _EXPORTS[Path(path).suffix.lower()](result.model, options.name))
    if not options.code:
        print(f"\n{result.model.to_c(options.name)}", end="")
    if options.report:
        write_atomically(options.report, _report(options.file, result, options.name, notes))
    return INTERRUPTED if result.was_interrupted else 0 if result.is_met else NOT_MET
