"""One HTML file with a fit's result. It loads nothing and runs no script."""

import warnings
from collections.abc import Callable
from functools import partial
from html import escape

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..estimators.classifier import SymbolicClassifier
from ..plotting import pictures, plots
from ..results.fit import Fit
from ..results.front import Front
from ..results.inverse import inverse
from ..results.model import Model
from ..runtime.storage import Json
from .holdout import Estimator
from .questions import Answers
from .screen import alternatives, score_lines
from .selection import Selection

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
pre { background: #f4f4f4; padding: .8rem; white-space: pre-wrap; overflow-wrap: anywhere }
pre.formula { font-size: 1.25rem }
img { max-width: 100% }
table { border-collapse: collapse; font-size: 13px; width: 100% }
td, th { padding: .2rem .5rem; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
td:last-child { font-family: monospace; white-space: normal; overflow-wrap: anywhere }
"""
_MOST_ROWS = 5000
_LARGEST_DRAWN_TREE = 60


def image(label: str, draw: Callable[..., object], size: tuple[float, float] = (4.8, 3.4)) -> str:
    figure = Figure(size, layout="constrained")
    draw(ax=figure.subplots())
    return pictures.image_tag(figure, label)


def _picture(source: object, data: Selection) -> str:
    marks, figure = pictures.Marks(**data.measurements), pictures.new_figure(for_pyplot=False)
    pictures.draw_fit(source, data.X, data.y, None, marks, figure)
    return pictures.image_tag(figure, "The training rows and the formula")


def _details(model: Model, X: pd.DataFrame, y: pd.Series, sigma: pd.Series | None) -> list[str]:
    measured = [name for name in model.variable_impacts(X, y).index if name in model.ranges]
    parts = [
        image("Predicted against observed", partial(plots.predicted, model, X, y)),
        image("Residuals", partial(plots.residuals, model, X, y, sigma=sigma)),
        "<h2>What matters</h2>",
        *(image(name, partial(plots.partial_dependence, model, X, name)) for name in measured[:4]),
    ]
    if model.length <= _LARGEST_DRAWN_TREE:
        parts.append(image("The tree, coloured by impact", partial(plots.tree, model, X, y), (9.6, 4.5)))
    return parts


def _questions(answers: Answers, model: Model, data: Selection) -> list[str]:
    has_rivals = answers.rivals is not None or answers.comparison is not None
    parts = ["<h2>Rivals, and what to measure next</h2>"] if has_rivals else []
    for table in (answers.rivals, answers.comparison):
        if table is not None:
            parts.append(
                table[["probability", "parameters", "formula"]].to_html(
                    float_format="{:.3g}".format, border=0
                )
            )
            if model.ranges:
                parts.append(
                    image(
                        "Rivals",
                        partial(pictures.draw_rivals, table, data.X, data.y, answers.suggestions, None),
                        (7, 4.5),
                    )
                )
    if answers.suggestions is not None:
        parts += ["<p>Measure next:</p>", answers.suggestions.to_html(index=False, border=0)]
    if len(model.variables) == len(model.ranges) == 1 and model.loss != "log_loss":
        with warnings.catch_warnings(action="ignore"):  # the table has the same note
            readings = inverse(model, np.quantile(data.y, [0.1, 0.3, 0.5, 0.7, 0.9]), 0.95, 1, None, None)
        title = f"<h2>From a reading back to {escape(model.variables[0])}, with its 95% interval</h2>"
        parts += [title, readings.to_html(index=False, float_format="{:.4g}".format, border=0)]
    if model.schema.group in model.variables:
        parts += ["<h2>A typical group</h2>", f"<pre>{escape(f'{model.population():.4short}')}</pre>"]
    return parts


def render(
    source: str,
    estimator: Estimator,
    front: Front | None,
    result: Json,
    data: Selection,
    answers: Answers,
) -> str:
    target = escape(result["target"])
    measured = data.measured()
    stride = len(measured.y) // _MOST_ROWS + 1
    X, y, _, sigma = measured.take(np.arange(len(measured.y)) % stride == 0)[:4]
    summary = estimator.summary()
    if isinstance(estimator, SymbolicClassifier):
        models = list(estimator.formulas_.models.values())
        formula = f"{estimator.formulas_:.4short}"
        picture = image("Calibration", partial(pictures.calibration, estimator, X, y), (6, 4.5))
        details = []
    else:
        models = [estimator.model_]
        formula = estimator._findings()[0].formula
        picture = _picture(estimator, data)
        details = ["<h2>Fit on the training rows</h2>", *_details(estimator.model_, X, y, sigma)]
        details += _questions(answers, estimator.model_, data)
    remarks = [
        *score_lines(result),
        *result["notes"],
        *(text for text in result["warnings"] if text not in summary),
    ]
    parts = [
        f"<h1>A formula for {target}</h1><p>From {escape(source)}. Numbers are rounded, but not in the exports below.</p>",
        f'<pre class="formula">{escape(formula)}</pre>',
        picture,
        f"<pre>{escape(summary)}</pre>",
        "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in remarks) + "</ul>",
        *details,
    ]
    if front is not None:
        parts += [
            "<h2>Simpler and more accurate formulas</h2>",
            "<pre>" + escape("\n".join(alternatives(front, models[0]))) + "</pre>",
            image("The front", partial(plots.front, front, chosen=models[0])),
        ]
        if len(estimator.logbook_) > 1:
            parts.append(image("The search", partial(plots.history, estimator.logbook_)))
        table = (
            front.to_frame()
            .drop(columns=["aic", "bic", "loss"])
            .assign(formula=[f"{model:.4short}" for model in front])
        )
        parts.append(table.to_html(float_format="{:.4g}".format, border=0))
    return page(result["target"], [*parts, *_exports(models)])


def _exports(models: list[Model]) -> list[str]:
    parts = []
    for title, export in (("Text", str), ("LaTeX", Model.to_latex), ("Python", Model.to_numpy)):
        parts += [f"<h2>{title}</h2>", *(f"<pre>{escape(export(model))}</pre>" for model in models)]
    return parts


def render_known_form(
    source: str, fit: Fit[Model], summary: str, notes: list[str], data: Selection, answers: Answers
) -> str:
    target = str(data.y.name)
    parts = [
        f"<h1>A fit of {escape(target)}</h1><p>From {escape(source)}.</p>",
        f'<pre class="formula">{escape(summary.splitlines()[0])}</pre>',
        _picture(fit, data),
        f"<pre>{escape(summary)}</pre>",
        "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in notes) + "</ul>",
        "<h2>The parameters, with 95% intervals</h2>",
        fit.to_frame().to_html(float_format="{:.6g}".format, border=0),
        *_questions(answers, fit.model, data),
    ]
    return page(target, [*parts, *_exports([fit.model])])


def page(title: str, parts: list[str]) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n'
        + "\n".join(parts)
        + "\n</body></html>\n"
    )
