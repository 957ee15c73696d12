"""Selection of parents, and NSGA-II's selection of survivors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.dominance import crowding_distances, pareto_ranks
from ..fitting.objectives import WORST
from ..trees.nodes import Tree
from ..trees.randomness import generator


def _tournaments(individuals: Sequence[Tree], keys: list[Any], k: int, tournsize: int) -> list[Tree]:
    """Winners of tournaments with replacement. The largest key wins, and ties go to the first drawn."""
    if k == 0:
        return []
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    ranks = np.array([places[key] for key in keys])
    drawn = np.random.default_rng(generator().getrandbits(64)).integers(len(keys), size=(k, tournsize))
    return [individuals[i] for i in drawn[np.arange(k), ranks[drawn].argmax(axis=1)].tolist()]


def select_by_tournament(individuals: Sequence[Tree], k: int, tournsize: int = 4) -> list[Tree]:
    """DEAP's `selTournament`, several times faster and with our source of random numbers."""
    return _tournaments(individuals, [ind.fitness.wvalues for ind in individuals], k, tournsize)


def selGenderSpecific(individuals: Sequence[Tree], k: int) -> list[Tree]:
    """`k` parents in pairs: the first in proportion to its fitness above the worst, the second at random."""
    random = generator()
    values = np.array([ind.fitness.wvalues[0] for ind in individuals])
    usable = values > -WORST
    shares = np.where(usable, values - values.min(where=usable, initial=WORST), 0.0)
    shares = shares / shares.max() if shares.max() > 0 else usable + 1e-300
    parents: list[Tree] = [None] * k
    parents[0::2] = random.choices(individuals, cum_weights=np.cumsum(shares).tolist(), k=(k + 1) // 2)
    parents[1::2] = random.choices(individuals, k=k // 2)
    return parents


def selRelaxedNSGA2(individuals: Sequence[Tree], k: int, relaxed: bool = True) -> list[Tree]:
    """The best `k` by Pareto rank, then by crowding distance, for any number of objectives.

    With `relaxed` dominance, the earlier of two individuals with equal fitness dominates the
    later, so copies cannot fill the first front. Sets `fitness.rank` and `fitness.crowding_dist`.
    """
    if not individuals:
        return []
    values = np.array([ind.fitness.wvalues for ind in individuals], dtype=float)
    # Trees that are not finite would swamp the distances, so they form a last front of their own.
    usable = (values > -WORST).all(axis=1)
    ranks, distances = np.full(len(values), len(values)), np.zeros(len(values))
    if usable.any():
        finite = np.minimum(values[usable], WORST)
        ranks[usable] = pareto_ranks(finite, relaxed)
        distances[usable] = crowding_distances(finite, ranks[usable])
    for individual, rank, distance in zip(individuals, ranks.tolist(), distances.tolist(), strict=True):
        individual.fitness.rank, individual.fitness.crowding_dist = rank, distance
    return [individuals[i] for i in np.lexsort((-distances, ranks))[:k].tolist()]


def selCrowdedTournament(individuals: Sequence[Tree], k: int, tournsize: int = 5) -> list[Tree]:
    """Tournaments won by the lower Pareto rank, then by the larger crowding distance."""
    if not all(hasattr(ind.fitness, "rank") for ind in individuals):
        selRelaxedNSGA2(individuals, 0)
    keys = [(-ind.fitness.rank, ind.fitness.crowding_dist) for ind in individuals]
    return _tournaments(individuals, keys, k, tournsize)
