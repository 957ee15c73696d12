"""`deap-conls dynamics`."""

import sys
from argparse import Namespace
from collections.abc import Collection, Mapping
from contextlib import suppress
from html import escape
from pathlib import Path

import pandas as pd

from ..data.date_cells import holds_times, read_times
from ..data.names import folded, split_unit
from ..data.table_files import read_table
from ..dynamics.comparison import compare_dynamics
from ..dynamics.fitted import DynamicsFit
from ..dynamics.known_systems import fit_dynamics
from ..estimators.dynamics import DynamicsRegressor
from ..results.rounding import with_error
from ..runtime.storage import Json, write_atomically
from .columns import date_options, find_column, find_columns, numbers, read, reason_to_skip, refuse_gap_codes
from .main import INTERRUPTED
from .paths import check_outputs
from .selection import _limits_apart
from .summary_rows import without_summaries

_SEARCH_FLAGS = ("loss", "max_time", "max_evaluations", "random_state", "functions", "n_jobs", "checkpoint")
_KNOWN_FLAGS = ("doses", "hold", "by_run", "observed", "sigma", "start", "bounds", "derived", "compare")
_OWN_SYSTEM = "--equations"  # its name beside those of --compare


def _pairs(entries: list[str] | None, flag: str, example: str) -> dict[str, str]:
    for entry in (entries := entries or []):
        if "=" not in entry:
            raise ValueError(f"{flag} takes entries such as {example}, and not {entry!r}.")
    return {name.strip().rstrip("'"): text for name, _, text in (entry.partition("=") for entry in entries)}


def _report(source: str, fit: DynamicsFit, summary: str) -> str:
    from ..dynamics import pictures
    from ..plotting.pictures import image_tag, new_figure
    from .report import page

    # Constants that differ by run keep their names.
    by_run = bool(fit._shooting.by_run)
    named = "\n".join(f"{fit._left_side(name)} = {text}" for name, text in fit.formulas.items())
    equations = named if by_run else f"{fit.system:.4}"
    parts = [
        f"<h1>Equations for {escape(source)}</h1>",
        f'<pre class="formula">{escape(equations)}</pre>',
    ]
    parts.append(
        image_tag(
            pictures.draw_trajectories(fit, new_figure(for_pyplot=False)), "The rows and the simulation"
        )
    )
    if fit.initial.shape[1] == 2:
        figure = new_figure(for_pyplot=False)
        pictures.phase_portrait(fit, figure.subplots())
        parts.append(image_tag(figure, "The phase portrait"))
    parts += [
        f"<pre>{escape(summary)}</pre>",
        "<h2>LaTeX</h2>",
        f"<pre>{escape((fit if by_run else fit.system).to_latex())}</pre>",
    ]
    return page(source, parts)


def _measured_states(
    frame: pd.DataFrame, states: Collection[str], taken: Collection[str | None]
) -> dict[str, str]:
    """The column of each state of the equations. A state without one is not measured."""
    free = [name for name in frame if name not in taken and name not in states]
    columns = {}
    for state in states:
        candidates = [state] if state in frame else free
        if any(folded(split_unit(name)[0]) == folded(state) or name == state for name in candidates):
            columns[state] = find_column(frame[candidates], state)
    return columns


def _times(frame: pd.DataFrame, name: str, options: Namespace) -> pd.Series:
    dates = date_options(options)
    return read_times(frame[name], dates) if holds_times(frame[name], dates) else numbers(frame, name)


def _number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{flag} needs a number, and not {text!r}.") from None


def _read_series(options: Namespace, measured: Collection[str]) -> tuple[pd.DataFrame, str, Json]:
    """The table, the name of its time, and the other arguments that say what its columns are."""
    file = read(options, [options.time, *(options.states or ())], groups=[options.run])
    notes = list(file.notes)
    frame = without_summaries(file.frame, notes).copy()
    time = find_column(frame, options.time)
    runs = options.run and find_column(frame, options.run)
    inputs = find_columns(frame, options.inputs)
    taken = (time, runs, *inputs)
    states = {name: name for name in find_columns(frame, options.states or ())}
    arguments: Json = {"run": runs, "inputs": inputs, "order": options.order}
    searches_all = not (states or options.equations)
    states |= _measured_states(frame, measured, taken)
    if searches_all:
        stated = _pairs(options.initial, "--initial", "x=1.5").values()
        for name in [name for name in frame if name not in (*taken, *states.values(), *stated)]:
            if reason := reason_to_skip(name, frame[name], False, date_options(options)):
                notes.append(f"Left out column {name!r}: {reason}.")
            else:
                states[name] = name
    for state, column in states.items() if options.equations else ():
        frame[column], sides = _limits_apart(frame[column], file.decimal)
        if sides is not None:
            arguments.setdefault("censored", {})[state] = sides
    table = pd.DataFrame({time: _times(frame, time, options)})
    for name, column in (states | {name: name for name in inputs}).items():
        table[name] = numbers(frame, column)
    refuse_gap_codes(table, options)
    if runs:
        table[runs] = frame[runs]

    def number_or_column(text: str) -> float | str:
        with suppress(ValueError):
            return float(text)
        column = find_column(frame, text)
        table[column] = numbers(frame, column)
        return column

    for flag in ("initial", "sigma"):
        if entries := _pairs(getattr(options, flag), f"--{flag}", "x=1.5"):
            arguments[flag] = {name: number_or_column(text) for name, text in entries.items()}
    if text := options.initial_time:
        cell, dates = pd.Series([text], name="--initial-time"), date_options(options)
        is_time = holds_times(cell, dates)
        arguments["initial_time"] = read_times(cell, dates)[0] if is_time else _number(text, "--initial-time")
    for note in notes:
        print(note, file=sys.stderr)
    return table, time, arguments


def _read_doses(options: Namespace, time: str, run: str | None) -> Json:
    flags = {name: getattr(options, name) for name in ("encoding", "decimal")}
    frame = read_table(options.doses, roles=dict.fromkeys(filter(None, [run]), "group"), **flags).frame
    try:
        doses = {
            time: _times(frame, find_column(frame, options.time), options),
            "state": frame[find_column(frame, "state")],
            "amount": numbers(frame, find_column(frame, "amount")),
        }
    except ValueError as error:
        raise ValueError(f"In {options.doses}: {error}") from error
    return doses | {str(run): frame[column] for column in frame if run and folded(column) == folded(run)}


def _known_arguments(options: Namespace, time: str, run: str | None) -> Json:
    arguments: Json = {"by_run": options.by_run or (), "hold": options.hold, "bounds": {}}
    starts = _pairs(options.start, "--start", "k=0.5")
    arguments["start"] = {name: _number(text, "--start") for name, text in starts.items()}
    for name, text in _pairs(options.bounds, "--bounds", "k=0:5").items():
        arguments["bounds"][name] = [_number(end, "--bounds") if end else None for end in text.split(":")]
    if options.doses:
        arguments["doses"] = _read_doses(options, time, run)
    return arguments


def _fit_known(options: Namespace, equations: Mapping[str, str]) -> tuple[DynamicsFit, str]:
    observed, systems = _pairs(options.observed, "--observed", "c=A/V"), {_OWN_SYSTEM: dict(equations)}
    for key, text in _pairs(options.compare, "--compare", "other:x=-k*x").items():
        if ":" not in key:
            raise ValueError(f"--compare takes entries such as other:x=-k*x, and {key!r} names no system.")
        name, _, state = key.partition(":")
        systems.setdefault(name, {})[state] = text
    table, time, arguments = _read_series(options, [*observed, *(x for own in systems.values() for x in own)])
    arguments |= _known_arguments(options, time, arguments["run"]) | {
        "observed": observed,
        "loss": options.loss,
    }
    if options.compare:
        ranking = compare_dynamics(systems, table, time, **arguments)
        fit, lines = ranking["fit"][_OWN_SYSTEM], ["The systems, the likeliest first:"]
        lines += [f"  {row.probability:4.0%}  {row.Index}: {row.system}" for row in ranking.itertuples()]
    else:
        fit, lines = fit_dynamics(equations, table, time, **arguments), []
    if derived := _pairs(options.derived, "--derived", "R0=b/g"):
        for name, value, error, lower, upper in fit.derived(derived).itertuples():
            rounded, spread = with_error(value, error)
            lines.append(f"{name} = {rounded} +/- {spread or 0} (95%: {lower:.4g} to {upper:.4g})")
    return fit, "\n".join([fit.summary(), *lines])


def run(options: Namespace) -> int:
    sources = [options.file, *filter(None, [options.doses])]
    check_outputs([options.output, options.report, options.checkpoint], sources)
    if options.by_run and options.output:
        raise ValueError(
            "With --by-run each run has a system of its own. Save those in Python, from fit.systems."
        )
    was_interrupted = False
    if options.equations and options.template:
        raise ValueError("Give --equations to fit, or a --template to search, but not both.")
    if options.equations:
        fit, summary = _fit_known(options, _pairs(options.equations, "--equations", "x=-k*x"))
    else:
        for name in _KNOWN_FLAGS:
            if getattr(options, name) is not None:
                raise ValueError(f"--{name.replace('_', '-')} is for --equations, and not for a search.")
        template = _pairs(options.template, "--template", "x=a*x - f(x)")
        if (options.initial or options.initial_time) and not template:
            raise ValueError("--initial is for --equations or --template. A search fits the starting states.")
        table, time, arguments = _read_series(options, template)
        arguments["template"] = template or None
        arguments |= {name: value for name in _SEARCH_FLAGS if (value := getattr(options, name)) is not None}
        regressor = DynamicsRegressor(time, progress=not options.quiet, **arguments).fit(table)
        fit = regressor.fit_
        summary = regressor.summary()
        was_interrupted = regressor.logbook_ is not None and regressor.logbook_.stop_reason == "interrupted"
    if options.output:
        fit.system.save(options.output)
    if options.report:
        write_atomically(options.report, _report(Path(options.file).name, fit, summary))
    print(summary)
    return INTERRUPTED if was_interrupted else 0
