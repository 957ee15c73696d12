from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import deap_conls as dc
from deap_conls.trees.individuals import Individual


def population(points, weights=None):
    individuals = [Individual([], weights or (-1.0,) * len(point)) for point in points]
    for individual, point in zip(individuals, points, strict=True):
        individual.fitness.values = point
    return individuals


def naive_ranks(points, relaxed):
    def dominates(i, j):
        if points[i] == points[j]:
            return relaxed and i < j
        return all(a <= b for a, b in zip(points[i], points[j], strict=True))

    ranks, rank = {}, 0
    while left := [i for i in range(len(points)) if i not in ranks]:
        ranks |= {j: rank for j in left if not any(dominates(i, j) for i in left)}
        rank += 1
    return [ranks[i] for i in range(len(points))]


@given(
    st.integers(1, 4).flatmap(
        lambda m: st.lists(st.tuples(*[st.integers(0, 3)] * m), min_size=1, max_size=40)
    ),
    st.booleans(),
)
def test_ranks_follow_the_rule(points, relaxed):
    individuals = population(points)
    chosen = dc.selRelaxedNSGA2(individuals, len(points) // 2, relaxed)
    ranks = naive_ranks(points, relaxed)
    assert [ind.fitness.rank for ind in individuals] == ranks
    assert [ind.fitness.rank for ind in chosen] == sorted(ranks)[: len(points) // 2]


def test_crowding_ignores_invalid_individuals():
    individuals = population([(0, 10), (1, 6), (3, 5), (4, 0), (float("nan"), 0), (1e300, 1e300)])
    chosen = dc.selRelaxedNSGA2(individuals, 3)
    assert [ind.fitness.crowding_dist for ind in individuals[:4]] == pytest.approx(
        [float("inf"), 1.25, 1.35, float("inf")]
    )
    assert [ind.fitness.values for ind in chosen] == [(0, 10), (4, 0), (3, 5)]


def test_crowded_tournament():
    wins = Counter(
        ind.fitness.values for ind in dc.selCrowdedTournament(population([(0, 0), (1, 1)]), 2000, 2)
    )
    assert wins[0, 0] == pytest.approx(1500, abs=70)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_gender_specific(sign):
    parents = dc.selGenderSpecific(population([(sign * v,) for v in (5, 6, 8)], (sign,)), 6000)
    first, second = (Counter(abs(ind.fitness.values[0]) for ind in parents[k::2]) for k in (0, 1))
    assert [first[v] for v in (5, 6, 8)] == pytest.approx([0, 750, 2250], abs=80) and first[5] == 0
    assert [second[v] for v in (5, 6, 8)] == pytest.approx([1000] * 3, abs=80)
