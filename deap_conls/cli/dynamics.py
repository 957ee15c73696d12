"""`deap-conls dynamics`."""

import sys
from argparse import Namespace
from html import escape
from pathlib import Path

import pandas as pd

from ..dynamics.known_systems import DynamicsFit, fit_dynamics
from ..estimators.dynamics import DynamicsRegressor
from ..runtime.storage import write_atomically
from .columns import date_options, find_column, find_columns, numbers, read, reason_to_skip, without_summaries
from .main import INTERRUPTED
from .paths import check_outputs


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
        pictures.phase_portrait(fit, (figure := new_figure(for_pyplot=False)).subplots())
        parts.append(image_tag(figure, "The phase portrait"))
    parts += [
        f"<pre>{escape(summary)}</pre>",
        "<h2>LaTeX</h2>",
        f"<pre>{escape(fit.system.to_latex())}</pre>",
    ]
    return page(source, parts)


def run(options: Namespace) -> int:
    check_outputs([options.output, options.report, options.checkpoint], [options.file])
    file = read(options, [options.time, *(options.states or ())], groups=[options.run])
    notes, equations = file.notes, _pairs(options.equations or [], "--equations", "x=-k*x")
    frame = without_summaries(file.frame, notes)
    time, runs = find_column(frame, options.time), options.run and find_column(frame, options.run)
    inputs, states = find_columns(frame, options.inputs), find_columns(frame, options.states or ())
    for name in frame if not (states or equations) else ():
        if name not in (time, runs, *inputs):
            reason = reason_to_skip(name, frame[name], False, date_options(options))
            notes += [f"Left out column {name!r}: {reason}."] if reason else []
            states += [] if reason else [name]
    states += [name for name in equations if name in frame]
    table = pd.DataFrame(
        {name: numbers(frame, name) for name in (time, *states, *inputs)}
        | ({runs: frame[runs]} if runs else {})
    )
    for note in notes:
        print(note, file=sys.stderr)
    shared, was_interrupted = {"run": runs, "inputs": inputs, "order": options.order}, False
    if equations:
        initial = {name: float(text) for name, text in _pairs(options.initial, "--initial", "x=1.5").items()}
        fit = fit_dynamics(
            equations,
            table,
            time,
            initial=initial,
            **shared,
            **({"loss": options.loss} if options.loss else {}),
        )
        summary = fit.summary()
    elif options.initial:
        raise ValueError("--initial is for --equations. A search fits the starting states.")
    else:
        given = ("max_time", "max_evaluations", "random_state", "functions", "loss", "n_jobs", "checkpoint")
        regressor = DynamicsRegressor(time, progress=not options.quiet, **shared)
        regressor.set_params(
            **{name: value for name in given if (value := getattr(options, name)) is not None}
        ).fit(table)
        fit, summary, was_interrupted = (
            regressor.fit_,
            regressor.summary(),
            regressor.logbook_.stop_reason == "interrupted",
        )
    if options.output:
        fit.system.save(options.output)
    if options.report:
        write_atomically(options.report, _report(Path(options.file).name, fit, summary))
    print(summary)
    return INTERRUPTED if was_interrupted else 0
