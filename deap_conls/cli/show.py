"""`deap-conls show`."""

import sys
from argparse import Namespace

import sympy

from ..dynamics.system import System
from ..results.classes import ClassFormulas
from ..results.ensemble import Ensemble
from ..results.exports.spreadsheet import column_letters
from ..results.front import Front
from ..results.model import Model
from ..runtime.storage import read_any_document

Stored = Model | Front | Ensemble | ClassFormulas
_KINDS: dict[str, type[Stored]] = {"front": Front, "ensemble": Ensemble, "classes": ClassFormulas}


def models_in(stored: Stored) -> list[Model]:
    if isinstance(stored, ClassFormulas):
        return list(stored.models.values())
    return (
        [stored]
        if isinstance(stored, Model)
        else list(stored.models if isinstance(stored, Ensemble) else stored)
    )


def load(options: Namespace) -> Stored:
    if (kind := read_any_document(options.model)[0]) == "system":
        raise ValueError(
            f"{options.model} holds differential equations. Simulate them in Python: System.load(path).simulate(...)."
        )
    stored = _KINDS.get(kind, Model).load(options.model)
    if options.index is None:
        return stored
    if isinstance(stored, Model):
        raise ValueError(f"--index is for a front, and {options.model} holds one model.")
    if options.index not in range(len(models := models_in(stored))):
        raise ValueError(f"--index must be between 0 and {len(models) - 1}.")
    return models[options.index]


def _system(options: Namespace) -> str:
    system = System.load(options.model)
    if options.format not in (None, "text", "latex", "sympy"):
        raise ValueError(
            "A system is shown as text, latex or sympy. In Python, each of its models has every export."
        )
    if options.format == "sympy":
        return sympy.srepr(system.to_sympy())
    return system.to_latex() if options.format == "latex" else repr(system)


def run(options: Namespace) -> int:
    if read_any_document(options.model)[0] == "system":
        print(_system(options))
        return 0
    stored = load(options)
    if options.format in (None, "text"):
        print(stored.pick() if isinstance(stored, Front) and options.format else stored)
        return 0
    models = [stored.pick()] if isinstance(stored, Front) else models_in(stored)
    if len(models) > 1:
        raise ValueError(
            f"{options.model} holds {len(models)} formulas. Export them one at a time, with --index."
        )
    (model,) = models
    if options.format == "spreadsheet":
        cells = model.training.cells or {
            name: f"{column_letters(model.columns.index(name))}2" for name in model.variables
        }
        print(model.to_spreadsheet(cells))
        print(*(f"{cell} is {name!r}" for name, cell in cells.items()), sep="\n", file=sys.stderr)
    else:
        export = getattr(model, f"to_{options.format}")()
        print(sympy.srepr(export) if options.format == "sympy" else export.rstrip("\n"))
    return 0
