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
    """Select pairs of parents, of which one is chosen for its fitness and the other at random.

    The chance to be the first of a pair is proportional to how far an individual's first objective lies above
    the worst.

    Parameters
    ----------
    individuals
        The individuals to select from, with replacement.
    k
        The number of individuals to select.

    Returns
    -------
    list
        The parents, with each pair side by side.
    """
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
    """Select the best individuals by Pareto rank, and then by crowding distance, as NSGA-II does.

    It works for any number of objectives, and sets each individual's `fitness.rank` and
    `fitness.crowding_dist`.

    Parameters
    ----------
    individuals
        The individuals to select from, without replacement.
    k
        The number of individuals to select.
    relaxed
        Whether the earlier of two individuals with equal fitness dominates the later, so that copies cannot
        fill the first front.

    Returns
    -------
    list
        The selected individuals, the best first.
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
    """Select the winners of tournaments by the lower Pareto rank, and then by the larger crowding distance.

    Parameters
    ----------
    individuals
        The individuals to select from, with replacement. If any has no rank yet, `selRelaxedNSGA2` ranks them
        all.
    k
        The number of individuals to select.
    tournsize
        The number of individuals in each tournament.

    Returns
    -------
    list
        The winners.
    """
    if not all(hasattr(ind.fitness, "rank") for ind in individuals):
        selRelaxedNSGA2(individuals, 0)
    keys = [(-ind.fitness.rank, ind.fitness.crowding_dist) for ind in individuals]
    return _tournaments(individuals, keys, k, tournsize)
