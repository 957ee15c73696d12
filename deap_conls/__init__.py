"""Symbolic regression with fitted constants, as plugins for DEAP.

Names are imported on first use, so that `deap-conls --help` need not load sympy and Numba.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "trees.functions": ("define_function",),
    "trees.primitive_sets": ("primitive_set",),
    "fitting.conls": ("CoNLS",),
    "fitting.multi_objective": ("MultiObjective",),
    "operators.creation": ("genPTC2",),
    "operators.crossover": ("cxSubtree",),
    "operators.shaking": ("mutOnePointShaker", "mutFullTreeShaker"),
    "operators.mutation": ("mutChangeSymbol", "mutRemoveBranch", "mutReplaceBranch", "mutMixed"),
    "operators.selection": ("selGenderSpecific", "selRelaxedNSGA2", "selCrowdedTournament"),
    "results.model": ("Model",),
    "results.front": ("Front",),
    "results.known_forms": ("fit_formula",),
    "evolution.toolbox": ("make_toolbox",),
    "evolution.maps": ("thread_map", "keep_constants"),
    "evolution.elitist": ("eaElitist",),
    "evolution.offspring_selection": ("eaOffspringSelection",),
    "evolution.nsga2": ("eaNSGA2",),
    "evolution.islands": ("eaIslands",),
    "evolution.run": ("Run",),
    "evolution.restarts": ("restart_when_stalled",),
    "search.deterministic.ffx": ("searchFFX",),
    "search.deterministic.pge": ("searchPGE",),
    "search.deterministic.power_sums": ("searchPowerSums",),
    "estimators.regressor": ("SymbolicRegressor",),
}
_SUBMODULES = {"complexity": "complexity", "problems": "problems", "plots": "results.plots"}
_HOME = {name: module for module, names in _MODULES.items() for name in names}
__all__ = [*_HOME, "complexity", "problems"]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f".{_SUBMODULES[name]}", __name__)
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOME[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*_HOME, *_SUBMODULES})
