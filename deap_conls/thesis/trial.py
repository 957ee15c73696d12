"""One run of one setting on one problem."""

import time

from ..complexity import symbol_analysis
from ..data.tables import make_table
from ..evolution.elitist import eaElitist
from ..evolution.nsga2 import eaNSGA2
from ..evolution.offspring_selection import eaOffspringSelection
from ..evolution.toolbox import make_toolbox
from ..fitting.multi_objective import find_conls
from ..fitting.objectives import clip
from ..operators.selection import selGenderSpecific
from ..problems import Problem
from ..results.model import model_of
from ..rewriting.folding import folded_forms
from ..runtime.storage import Json
from ..trees.randomness import seeded
from .settings import Setting

# Offspring selection would otherwise go on for hours, on gains in the last digits.
_SOLVED = 1 - 1e-7


def run_trial(setting: Setting, problem: Problem, seed: int) -> Json:
    """Errors use HeuristicLab's clipping, as the published ones do."""
    started = time.process_time()
    shared = (
        "max_length",
        "max_depth",
        "objective",
        "linear_scaling",
        "iterations",
        "probability",
        "complexity",
        "decimals",
    )
    options = {name: getattr(setting, name) for name in shared}
    toolbox = make_toolbox(
        problem.X_train,
        problem.y_train,
        setting.functions,
        solver="compiled",
        clip=True,
        damping="thesis",
        seed=seed,
        **options,
    )
    mutations = dict.fromkeys((setting.shaker, "change_symbol", "remove_branch", "replace_branch"), 1)
    toolbox.register("mutate", toolbox.mutate, frequencies=mutations)
    toolbox.register("select", toolbox.select, tournsize=setting.tournament)
    with seeded(seed):
        arguments = (toolbox.population(n=setting.population), toolbox, 1.0, 0.25, setting.generations)
        if setting.algorithm == "nsga2":
            toolbox.register("survive", toolbox.survive, relaxed=setting.relaxed)
            population, log = eaNSGA2(*arguments)
        elif setting.algorithm == "offspring_selection":
            toolbox.register("select", selGenderSpecific)
            population, log = eaOffspringSelection(
                *arguments, callbacks=lambda run: run.logbook[-1]["best"] > _SOLVED
            )
        else:
            population, log = eaElitist(*arguments)
    if log.stop_reason == "interrupted":
        raise KeyboardInterrupt
    conls = find_conls(toolbox.evaluate)
    assert conls is not None
    model = model_of(conls._formula(log._archive[0]), conls._task)
    short = model.with_tree(min([model.nodes, *folded_forms(model.nodes, ())], key=len)).to_individual(
        toolbox
    )
    result = {
        "formula": str(model),
        "length": len(short),
        **symbol_analysis(short),
        "first_front": sum(getattr(ind.fitness, "rank", None) == 0 for ind in population),
        "distinct": len({ind.fitness.wvalues for ind in population}),
        "mean_length": log[-1]["mean_length"],
        "evaluations": log.evaluations,
        "seconds": time.process_time() - started,
    }
    for part, X, y in (("train", problem.X_train, problem.y_train), ("test", problem.X_test, problem.y_test)):
        nmse = make_table(X, y).nmse(clip(model.predict(X), conls._data.table))
        result |= {f"{part}_nmse": nmse, f"{part}_mse": nmse * float(y.var(ddof=0))}
    return result
