"""Describes the public names, arguments and flags, so that a release's can be stored and compared."""

import argparse
import inspect

import deap_conls as dc
from deap_conls.cli.main import build_parser


def arguments_of(function):
    return [
        [p.name, p.kind.name, p.default is p.empty]
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def public_objects():
    fit = dc.fit_formula("a*x", [1, 2, 3], [2, 4, 7])
    owners = {"": dc, "complexity.": dc.complexity, "problems.": dc.problems, "plots.": dc.plots}
    found = {p + name: getattr(owner, name) for p, owner in owners.items() for name in owner.__all__}
    instances = {"Model.": fit.model, "Front.": dc.Front([], []), "fit.": fit}
    for prefix, instance in instances.items():
        found |= {prefix + name: getattr(instance, name) for name in dir(instance) if name[0] != "_"}
    return found | {f"SymbolicRegressor.{n}": getattr(dc.SymbolicRegressor, n) for n in ("fit", "predict")}


def flags():
    commands = next(a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {(action.option_strings or [action.metavar])[-1]}": {
            "choices": action.choices and list(action.choices),
            "nargs": action.nargs,
            "required": action.required,
        }
        for command, parser in commands.choices.items()
        for action in parser._actions
    }


def surface():
    names = {
        name: arguments_of(value) if callable(value) else None for name, value in public_objects().items()
    }
    return {"names": names, "flags": flags()}
