"""The stages of an estimator's search, from its arguments."""

from dataclasses import replace

from ..complexity.lookup import find_measures
from ..evolution.checkpoints import name_of
from ..fitting.task import Task
from ..knowledge.template import Template
from ..runtime.storage import Json
from ..search.evolution import ALGORITHMS, Evolution, objective_of
from ..search.measured.groups import LargestGroup, even_out_groups
from ..search.measured.multi_gene import multi_gene
from ..search.stages import (
    FunctionExtraction,
    GrammarEnumeration,
    PowerSums,
    Stage,
    explain_residuals,
    least_squares,
)
from ..search.structure.decomposition import symmetries, symmetries_of_leader
from ..search.structure.holes import HoleSearch
from ..search.structure.ratios import exact_ratios
from ..search.structure.reduction import (
    Reduced,
    natural_coordinates,
)
from ..search.structure.separation import Separation
from ..search.structure.shape_search import regrow, shape_moves, shapes_by_squares
from ..search.structure.unit_groups import dimensionless_groups

DEFAULT_EVALUATIONS = 150_000
DETERMINISTIC = ("ffx", "pge")
Plan = list[tuple[Stage, float]]


def default_stages(evolution: Evolution, task: Task, template: Template | None = None) -> Plan:
    """Each stage with its share of the budget. A stage that ends early leaves its time to the next."""
    grammar, power_sums = (
        GrammarEnumeration(evolution.complexity, evolution.progress),
        PowerSums(evolution.progress),
    )

    def quick() -> Plan:
        return [(PowerSums(False), 0.6), (shape_moves, 0.4)]

    def thorough() -> Plan:
        aside = replace(
            evolution,
            islands=1,
            callbacks=(),
            progress=False,
            checkpoint=None,
            turn=0,
            population_size=min(100, evolution.population_size),
        )
        return [
            (exact_ratios, 0.3),
            (PowerSums(False), 0.4),
            (shape_moves, 0.2),
            (replace(grammar, progress=False), 0.25),
            (aside, 0.25),
        ]

    def separating() -> Plan:
        plan = thorough()
        return [*plan[:3], (Separation(thorough), 0.8), *plan[3:]]

    def decomposing() -> Plan:
        plan = thorough()
        return [*plan[:2], (decomposition, 1.2), *plan[2:]]

    decomposition = Reduced(symmetries, separating, otherwise=Separation(thorough))
    if template is not None:
        return [(HoleSearch(template, thorough), 1.0)]
    has_groups = any(category.is_group for category in task.table.categories)
    for_groups: Plan = (
        [(LargestGroup(thorough()), 12), (power_sums, 8), (shape_moves, 8), (even_out_groups, 15)]
        if has_groups
        else []
    )
    for_units: Plan = (
        [(Reduced(dimensionless_groups, decomposing), 100)]
        if task.constraints and "units" in task.constraints.statement
        else []
    )
    has_several_inputs = len(task.table.names) > 1
    stages: Plan
    if evolution.algorithm in DETERMINISTIC:
        # The linear models give the first idea of the noise.
        stages = [
            (least_squares, 3),
            (grammar if evolution.algorithm == "pge" else FunctionExtraction(evolution.progress), 97),
        ]
    else:
        stages = [
            *for_units,
            (least_squares, 1),
            (exact_ratios, 4),
            *for_groups,
            (power_sums, 24),
            (power_sums, 10),  # if the first has changed the kind of noise
            (shape_moves, 10),
            (shapes_by_squares, 12),
            *[(decomposition, 45)] * has_several_inputs,
            (Reduced(natural_coordinates, quick), 8),
            (multi_gene, 4),
            (grammar, 20),
            (evolution, 24),
            *[(Reduced(symmetries_of_leader, thorough), 14)] * has_several_inputs,
            (regrow, 8),
            (explain_residuals, 1),
            (evolution, 10),
        ]
    return [(stage, share / sum(share for _, share in stages)) for stage, share in stages]


def run_identity(task: Task, fingerprint: str, parameters: Json, seed: int | None) -> Json:
    """What a checkpoint must agree with. The first four entries are those that version 1 recorded."""
    assert task.space is not None
    algorithm, islands, objective = parameters["algorithm"], parameters["n_islands"], objective_of(task)
    measures = find_measures(parameters["complexity"], task.table)
    settings = ("max_length", "population_size", "nesting_limits", "argument_limits", "group", "template")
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
        "knowledge": task.constraints and task.constraints.statement,
        **{name: parameters[name] or None for name in settings},
    }
