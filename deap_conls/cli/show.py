"""`deap-conls show`."""

from argparse import Namespace

import sympy

from ..results.front import Front
from ..results.model import Model
from ..runtime.storage import read_any_document


def load(options: Namespace) -> Model | Front:
    if read_any_document(options.model)[0] != "front":
        if options.index is not None:
            raise ValueError(f"--index is for a front, and {options.model} holds one model.")
        return Model.load(options.model)
    front = Front.load(options.model)
    if options.index is not None and options.index not in range(len(front)):
        raise ValueError(f"--index must be between 0 and {len(front) - 1}.")
    return front if options.index is None else front[options.index]


def run(options: Namespace) -> int:
    stored = load(options)
    if options.format in (None, "text"):
        print(stored.pick() if isinstance(stored, Front) and options.format else stored)
        return 0
    export = getattr(stored.pick() if isinstance(stored, Front) else stored, f"to_{options.format}")()
    print(sympy.srepr(export) if options.format == "sympy" else export.rstrip("\n"))
    return 0
