"""One HTML file with a fit's result. It loads nothing and runs no script."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from html import escape

from matplotlib.figure import Figure

from ..evolution.logbook import Logbook
from ..results import plots
from ..results.front import Front
from ..results.model import Model
from .columns import Selection

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
pre { background: #f4f4f4; padding: .8rem; white-space: pre-wrap; overflow-wrap: anywhere }
img { max-width: 100% }
table { border-collapse: collapse; font-size: 13px; width: 100% }
td, th { padding: .2rem .5rem; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
td:last-child { font-family: monospace; white-space: normal; overflow-wrap: anywhere }
"""
_MOST_ROWS, _LARGEST_DRAWN_TREE = 5000, 60


def _image(label: str, draw: Callable[..., object], size: tuple[float, float] = (4.8, 3.4)) -> str:
    figure, png = Figure(size, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the font lacks
        figure.savefig(png, format="png", dpi=150)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<img width="{size[0] * 100:.0f}" alt="{escape(label)}" src="{source}">'


def render(
    source: str,
    target: str,
    summary: list[str],
    model: Model,
    front: Front,
    train: Selection,
    held_out: Selection | None,
    logbook: Logbook,
) -> str:
    shown = held_out or train
    step = len(shown.y) // _MOST_ROWS + 1
    X, y = shown.X[::step], shown.y[::step]
    parts = [
        f"<h1>A formula for {escape(target)}</h1><p>From {escape(source)}.</p>",
        f"<pre>{escape(f'{target} = {model}')}</pre>",
        "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in summary + train.notes) + "</ul>",
        f"<h2>Fit on the {'held-out' if held_out else 'training'} rows</h2>",
        _image("Predicted against observed", partial(plots.predicted, model, X, y)),
        _image(
            "Residuals",
            partial(plots.residuals, model, X, y, sigma=None if shown.sigma is None else shown.sigma[::step]),
        ),
        "<h2>What matters</h2>",
        *(
            _image(name, partial(plots.partial_dependence, model, X, name))
            for name in model.variable_impacts(X, y).index[:4]
        ),
    ]
    if model.length <= _LARGEST_DRAWN_TREE:
        parts.append(_image("The tree, coloured by impact", partial(plots.tree, model, X, y), (9.6, 4.5)))
    parts += [
        "<h2>Simpler and more accurate formulas</h2>",
        _image("The front", partial(plots.front, front, chosen=model)),
    ]
    if len(logbook) > 1:
        parts.append(_image("The search", partial(plots.history, logbook)))
    parts.append(
        front.to_frame().drop(columns=["aic", "bic"]).to_html(float_format="{:.4g}".format, border=0)
    )
    parts += [
        "<h2>LaTeX</h2>",
        f"<pre>{escape(model.to_latex())}</pre>",
        "<h2>Python</h2>",
        f"<pre>{escape(model.to_numpy())}</pre>",
    ]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(target)}</title><style>{_STYLE}</style>"
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n'
        + "\n".join(parts)
        + "\n</body></html>\n"
    )
