"""How many lanes a budget has, and where their marks are. `docs/benchmarks.md` has the measurements."""

import math

# In nominal seconds. Until then one lane searches alone, so that an easy law costs no more than it must.
OPENING = 1.0
# By then most easy laws have been found, and need no workers. Those take seconds to start.
WORKERS_START = 0.3
_FEWEST_SECONDS = 2.0  # of max_time
# The least budget of evaluations for 2, 4, 8, ... lanes. Larger budgets have longer lanes as well as more.
_BUDGETS = (60_000, 300_000, 800_000, 2_400_000, 7_200_000, 20_000_000)
# A leg goes from one mark to the next. It is this share of its lane's work so far, within limits in nominal seconds.
_LEG_SHARE, _SHORTEST_LEG, _LONGEST_LEG = 0.5, 0.5, 4.0
# Beyond this many lanes the longest leg grows in proportion, so that the caller has no more to merge.
_LANES_FOR_LONGEST_LEG = 16
_DEAF_EVERY = 4


def most_lanes(evaluations: float, seconds: float, workers: float) -> float:
    """For these limits, which may be infinite. Without one on time, the number of workers does not count."""
    by_work = 2 ** sum(evaluations >= least for least in _BUDGETS) if evaluations < math.inf else math.inf
    if seconds == math.inf:
        return by_work
    return min(by_work, workers + 1) if seconds >= _FEWEST_SECONDS else 1


def opening(lanes: float) -> float:
    """The work after which the other lanes of a budget of work join. A large budget does not expect an easy law."""
    return OPENING if lanes <= 2 else WORKERS_START


def leg_length(spent: float, left: float, lanes: int) -> float:
    """For a lane that has `spent` so much. Legs shrink as the work that is `left` does, so the lanes end together."""
    longest = _LONGEST_LEG * max(lanes / _LANES_FOR_LONGEST_LEG, 1.0)
    # Each leg on a worker costs a tenth of a second. Short ones serve the default budget, which may end early.
    shortest = _SHORTEST_LEG if lanes <= 2 else 2 * _SHORTEST_LEG
    return min(max(min(_LEG_SHARE * spent, longest, left / lanes), shortest), left)


def listens(place: int) -> bool:
    """Some lanes hear nothing of the others, whose best formulas may lead all who hear them the same wrong way."""
    return (place + 1) % _DEAF_EVERY > 0
