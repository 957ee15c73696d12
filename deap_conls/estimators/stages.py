"""The stages of a fit: deterministic searches for seeds, then evolution on growing samples."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ..complexity.lookup import find_measures
from ..data.tables import Table
from ..evolution.elitist import eaElitist
from ..evolution.islands import eaIslands
from ..evolution.logbook import Logbook
from ..evolution.nsga2 import eaNSGA2
from ..evolution.offspring_selection import eaOffspringSelection
from ..evolution.restarts import restart_when_stalled
from ..evolution.run import Run
from ..fitting.criterion import rounding_floor
from ..fitting.multi_objective import find_conls
from ..operators.selection import selGenderSpecific
from ..results.front import folded
from ..results.model import Model, model_of_tree
from ..search.deterministic.ffx import extract_functions
from ..search.deterministic.pge import enumerate_grammar
from ..search.deterministic.power_sums import enumerate_power_sums
from ..search.enumeration import Enumeration
from ..trees.nodes import Tree
from .plan import Plan

EVOLUTION: dict[str, Callable[..., tuple[list[Tree], Logbook]]] = {
    "nsga2": eaNSGA2,
    "standard": eaElitist,
    "offspring_selection": eaOffspringSelection,
}
DETERMINISTIC = ("ffx", "pge")
FIRST_SAMPLE, SECOND_SAMPLE = 2000, 10_000
# The stages before evolution, each with the most that it may take of the budget.
SEED_SHARES = {"linear": 0.05, "power_sums": 0.22, "pge": 0.28}
_PRECISE, _SHORT_LENGTH = 5e-4, 22
_CROSSOVER, _MUTATION = 0.6, 0.6
_RESTART = restart_when_stalled(patience=25, min_gain=0.01)


def _looks_like_a_law(models: list[Model], table: Table) -> bool:
    """On precise data, long formulas imitate the law so well that they crowd out the search for it."""
    return any(table.nmse(model.predict(table.X)) < _PRECISE for model in models)


def _search(name: str, plan: Plan, run: Enumeration, found: list[Model]) -> None:
    settings = plan.settings
    if name == "pge":
        measure = find_measures(settings.complexity, run.table)[0]
        longest = _SHORT_LENGTH + 12 if _looks_like_a_law(found, run.table) else 50
        enumerate_grammar(run, plan.functions, measure, min(settings.max_length, longest), found)
    elif name == "power_sums":
        enumerate_power_sums(run, {function.name for function in plan.functions})
    else:
        extract_functions(run, settings.max_length // 2, 1000, linear_only=name == "linear")


def enumerate_models(
    plan: Plan, shares: dict[str, float], given: list[Model], until: float
) -> tuple[list[Model], bool]:
    """The models of the deterministic searches, and whether one fits exactly."""
    found: list[Model] = []
    table, spent = plan.sample(FIRST_SAMPLE), 0.0
    for name, share in shares.items():
        spent += share
        limits = plan.limits(share, min(until, plan.time_at(spent)))
        with Enumeration(table, progress=plan.settings.progress and name != "linear", **limits) as run:
            _search(name, plan, run, given + found)
        models = [folded(model, table) for model in run.models()]
        found += models
        plan.interrupted |= run.interrupted
        if plan.interrupted or (run.exact and plan.allows(models[-1].nodes)):
            return found, run.exact
    return found, False


def _stop_when_exact(table: Table, run: Run) -> bool:
    """Stops a few generations after an exact fit, which leaves time to shorten it."""
    log = run.logbook
    return len(log) > 3 and 10 ** log[-4]["best"] <= 100 * rounding_floor(table)


def evolve(
    plan: Plan, seeds: list[Model], share: float, until: float, client: Any
) -> tuple[list[Model], list[Model], Logbook]:
    """The run's best models, its last population, and its log."""
    settings, rows = plan.settings, len(plan.table.y)
    # Most of the search needs only a sample; a larger one then corrects what was fitted to its noise.
    sizes = (rows, rows) if rows <= 2 * FIRST_SAMPLE else (FIRST_SAMPLE, SECOND_SAMPLE)
    short = _SHORT_LENGTH if _looks_like_a_law(seeds, plan.sample(FIRST_SAMPLE)) else settings.max_length
    stages = [(sizes[0], min(short, settings.max_length), 0.75), (sizes[1], settings.max_length, 0.25)]
    if stages[0][:2] == stages[1][:2]:
        stages = [(rows, settings.max_length, 1.0)]
    models: list[Model] = []
    population: list[Tree] = []
    logbook, left = Logbook(), 1.0
    for number, (size, max_length, part) in enumerate(stages):
        table, now = plan.sample(size), time.monotonic()
        toolbox, algorithm = plan.toolbox(table, max_length), EVOLUTION[settings.algorithm]
        places = settings.population_size * settings.n_islands
        population = [*plan.individuals(models + seeds, toolbox), *map(toolbox.clone, population)]
        population = [individual for individual in population if len(individual) <= max_length][:places]
        for individual in population:
            del individual.fitness.values
        population += toolbox.population(n=places - len(population))
        callbacks = [settings.callbacks] if callable(settings.callbacks) else list(settings.callbacks or ())
        if not callable(settings.loss):
            callbacks.append(partial(_stop_when_exact, table))
        if settings.algorithm == "offspring_selection":
            toolbox.register("select", selGenderSpecific)
            algorithm = partial(algorithm, max_pressure=20)
        if settings.n_islands > 1 or client is not None:
            algorithm = partial(eaIslands, algorithm=algorithm, islands=settings.n_islands, client=client)
        else:
            # A loss of the user's has no known scale, so only a standstill counts as stalling.
            callbacks.append(restart_when_stalled(25) if callable(settings.loss) else _RESTART)
        population, log = algorithm(
            population,
            toolbox,
            _CROSSOVER,
            _MUTATION,
            callbacks=callbacks,
            progress=settings.progress,
            checkpoint=settings.checkpoint
            and os.fspath(settings.checkpoint) + (f".{number + 1}" if number else ""),
            **plan.limits(
                share * part * min(1, 2 * FIRST_SAMPLE / len(table.y)), now + (until - now) * part / left
            ),
        )
        conls = find_conls(toolbox.evaluate)
        assert conls is not None
        models = [model_of_tree(tree, conls) for tree in log._archive] + models
        logbook, left = _joined(logbook, log), left - part
        plan.interrupted |= log.stop_reason == "interrupted"
        if log.stop_reason in ("interrupted", "callback"):
            break
    return models, [Model(tree, plan.table.names) for tree in population], logbook


def _joined(earlier: Logbook, later: Logbook) -> Logbook:
    generations = len(earlier)
    for record in later:
        earlier.record(
            **record
            | {"gen": record["gen"] + generations, "evaluations": record["evaluations"] + earlier.evaluations}
        )
    earlier.header, earlier.stop_reason = later.header, later.stop_reason
    earlier.evaluations += later.evaluations
    return earlier
