"""The stages of an estimator's search, from its arguments."""

from ..complexity.lookup import find_measures
from ..evolution.checkpoints import name_of
from ..fitting.task import Task
from ..runtime.storage import Json
from ..search.evolution import ALGORITHMS, Evolution, objective_of
from ..search.stages import (
    FunctionExtraction,
    GrammarEnumeration,
    PowerSums,
    Stage,
    explain_residuals,
    least_squares,
)

DEFAULT_EVALUATIONS = 150_000
DETERMINISTIC = ("ffx", "pge")


def default_stages(evolution: Evolution) -> list[tuple[Stage, float]]:
    """Each stage with its share of the budget."""
    grammar = GrammarEnumeration(evolution.complexity, evolution.progress)
    if evolution.algorithm in DETERMINISTIC:
        # The linear models give the first idea of the noise.
        alone = grammar if evolution.algorithm == "pge" else FunctionExtraction(evolution.progress)
        return [(least_squares, 0.03), (alone, 0.97)]
    power_sums = PowerSums(evolution.progress)
    return [
        (least_squares, 0.04),
        (power_sums, 0.17),
        (power_sums, 0.1),  # if the first has changed the kind of noise
        (explain_residuals, 0.01),
        (grammar, 0.25),
        (evolution, 0.31),
        (explain_residuals, 0.01),
        (evolution, 0.11),
    ]


def run_identity(task: Task, fingerprint: str, parameters: Json, seed: int | None) -> Json:
    """What a checkpoint must agree with. The first four entries are those that version 1 recorded."""
    assert task.space is not None
    algorithm, islands, objective = parameters["algorithm"], parameters["n_islands"], objective_of(task)
    measures = find_measures(parameters["complexity"], task.table)
    settings = ("max_length", "population_size", "nesting_limits", "argument_limits")
    return {
        "data": fingerprint,
        "algorithm": f"eaIslands of {islands}" if islands > 1 else name_of(ALGORITHMS[algorithm]),
        "objective": [
            "callable" if callable(objective) else objective,
            *[-1.0] * (1 + len(measures) * (algorithm == "nsga2")),
        ],
        "functions": sorted(function.name for function in task.space.functions),
        "algorithm on each island": algorithm if islands > 1 else None,
        "loss": name_of(parameters["loss"]),
        "complexity": list(map(name_of, measures)),
        "random_state": parameters["random_state"] if isinstance(parameters["random_state"], int) else seed,
        "starting_formulas": parameters["starting_formulas"],
        **{name: parameters[name] or None for name in settings},
    }
