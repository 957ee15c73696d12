"""`deap-conls dynamics`."""

import sys
from argparse import Namespace
from collections.abc import Collection
from html import escape
from pathlib import Path

import pandas as pd

from ..data.date_cells import holds_times, read_times
from ..data.names import folded, split_unit
from ..dynamics.known_systems import DynamicsFit, fit_dynamics
from ..estimators.dynamics import DynamicsRegressor
from ..runtime.storage import Json, write_atomically
from .columns import date_options, find_column, find_columns, numbers, read, reason_to_skip, refuse_gap_codes
from .main import INTERRUPTED
from .paths import check_outputs
from .summary_rows import without_summaries

_SEARCH_FLAGS = ("max_time", "max_evaluations", "random_state", "functions", "n_jobs", "checkpoint")


def _pairs(entries: list[str], flag: str, example: str) -> dict[str, str]:
    for entry in entries:
        if "=" not in entry:
            raise ValueError(f"{flag} takes entries such as {example}, and not {entry!r}.")
    return {name.strip().rstrip("'"): text for name, _, text in (entry.partition("=") for entry in entries)}


def _report(source: str, fit: DynamicsFit, summary: str) -> str:
    from ..dynamics import pictures
    from ..plotting.pictures import image_tag, new_figure
    from .report import page

    parts = [
        f"<h1>Equations for {escape(source)}</h1>",
        f'<pre class="formula">{escape(f"{fit.system:.4}")}</pre>',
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
        f"<pre>{escape(fit.system.to_latex())}</pre>",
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


def _read_series(options: Namespace, equations: Collection[str]) -> tuple[pd.DataFrame, str, Json]:
    """The table, the name of its time, and the other arguments that say what its columns are."""
    file = read(options, [options.time, *(options.states or ())], groups=[options.run])
    notes = list(file.notes)
    frame = without_summaries(file.frame, notes)
    dates = date_options(options)
    time = find_column(frame, options.time)
    runs = options.run and find_column(frame, options.run)
    inputs = find_columns(frame, options.inputs)
    taken = (time, runs, *inputs)
    states = {name: name for name in find_columns(frame, options.states or ())}
    if equations:
        states |= _measured_states(frame, equations, taken)
    elif not states:
        for name in (name for name in frame if name not in taken):
            if reason := reason_to_skip(name, frame[name], False, dates):
                notes.append(f"Left out column {name!r}: {reason}.")
            else:
                states[name] = name
    times = read_times(frame[time], dates) if holds_times(frame[time], dates) else numbers(frame, time)
    table = pd.DataFrame({time: times} | {state: numbers(frame, column) for state, column in states.items()})
    for name in inputs:
        table[name] = numbers(frame, name)
    refuse_gap_codes(table, options)
    if runs:
        table[runs] = frame[runs]
    for note in notes:
        print(note, file=sys.stderr)
    return table, time, {"run": runs, "inputs": inputs, "order": options.order}


def run(options: Namespace) -> int:
    check_outputs([options.output, options.report, options.checkpoint], [options.file])
    equations = _pairs(options.equations or [], "--equations", "x=-k*x")
    if options.initial and not equations:
        raise ValueError("--initial is for --equations. A search fits the starting states.")
    table, time, arguments = _read_series(options, equations)
    if options.loss:
        arguments["loss"] = options.loss
    was_interrupted = False
    if equations:
        initial = {name: float(text) for name, text in _pairs(options.initial, "--initial", "x=1.5").items()}
        fit = fit_dynamics(equations, table, time, initial=initial, **arguments)
        summary = fit.summary()
    else:
        arguments |= {name: value for name in _SEARCH_FLAGS if (value := getattr(options, name)) is not None}
        regressor = DynamicsRegressor(time, progress=not options.quiet, **arguments).fit(table)
        fit = regressor.fit_
        summary = regressor.summary()
        was_interrupted = regressor.logbook_.stop_reason == "interrupted"
    if options.output:
        fit.system.save(options.output)
    if options.report:
        write_atomically(options.report, _report(Path(options.file).name, fit, summary))
    print(summary)
    return INTERRUPTED if was_interrupted else 0
