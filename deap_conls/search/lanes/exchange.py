"""Deals the lanes' legs out to the workers and the caller, and merges what they bring.

When a leg has been merged, its lane is given the next, with the merged pools as they are at that moment.
Without a limit on time, legs are merged in the order in which they were given. So where and when they run
changes nothing, and a lane waits only for legs that were given before its own.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from ...runtime.work import metered
from ...runtime.workers.calls import Workers
from ..plan import root_branch, strands_for
from ..pool_updates import install
from ..problem import Problem
from ..schedule.sequence import Schedule
from ..schedule.strands import Branch
from . import marks
from .lane import Lane, Leg, News, Report, Stowing, run_leg
from .merging import merged

# In the caller. More are stowed between their legs, which saves memory, and time at a checkpoint.
_MOST_LIVE_LANES = 4
_MOST_UNCOMPRESSED_LANES = 8
_ROUNDING = 1e-9  # of sums of nominal seconds
_PLACE_BITS = 48  # below them, a seed tells searches and warm starts apart
# Of the time for finishing: what the lanes take when max_time has cut them off, and how long they are waited for.
_LANES_SHARE, _WAITING_SHARE = 0.15, 0.4


def fork(schedule: Schedule) -> tuple[Schedule, Lane]:
    """The search so far becomes the first lane. A schedule without strands takes its place, for the merged pools."""
    roots = [replace(root, strands=[], waiting={}) for root in schedule.roots]
    return Schedule(roots, schedule.seed), Lane(0, schedule, [root.spent for root in roots])


@dataclass
class Exchange:
    problem: Problem
    whole: Schedule  # with the merged pools, and the work of all lanes
    lanes: list[Lane]  # in the order in which their legs were given
    workers: Workers[Problem]
    most_lanes: float
    work: float  # the budget, in nominal seconds
    end: float  # the time at which the legs are cut off
    finishing_seconds: float
    with_caches: bool
    _own: Lane | None = None  # whose leg the caller is running
    # These go by the lane's place.
    _calls: dict[int, Future[bytes]] = field(default_factory=dict)
    _reports: dict[int, Report] = field(default_factory=dict)  # yet to be merged
    _failed: set[int] = field(default_factory=set)
    _has_worker_answered: bool = False

    def step(self, is_over: Callable[[], bool]) -> bool:
        """Merges one leg, and then returns True. Otherwise it runs one job, or waits for a moment."""
        self._give_legs()
        self._collect()
        if lane := self._next_to_merge():
            self._merge(lane)
            return True
        self._deal_out()
        if self._own is None:
            self.workers.wait(self._calls.values())
        elif not self._own.step(self.problem, is_over):
            self._take_own_report(None)
        return False

    def cut_off(self, is_interrupted: bool) -> None:
        """Merges the legs as far as they have come. After Ctrl-C it does not wait for the workers."""
        seconds = 0.0 if is_interrupted else self.finishing_seconds
        started = min(time.monotonic(), self.end)
        if self._own is not None:
            self._take_own_report(started + _LANES_SHARE * seconds)
        while True:
            self._collect()
            for lane in [lane for lane in self.lanes if lane.place in self._reports]:
                self._merge(lane)
            if not self._calls or time.monotonic() >= started + _WAITING_SHARE * seconds:
                return
            self.workers.wait(self._calls.values())

    def _caller_works(self) -> bool:
        """A cluster that is compiling, or busy with other work, might not answer within max_time at all."""
        return self.workers.needs_the_caller() or (self.end < math.inf and not self._has_worker_answered)

    def _give_legs(self) -> None:
        places = self.workers.count() + self._caller_works()
        count = self.most_lanes if self.end == math.inf else min(self.most_lanes, places)
        while len(self.lanes) < count:
            self.lanes.append(self._new_lane(len(self.lanes)))
        given = sum(lane.mark - sum(lane.counted) for lane in self.lanes if lane.mark is not None)
        left = self.work - self.whole.spent - given
        for lane in [lane for lane in self.lanes if lane.mark is None]:
            if left < _ROUNDING and any(other.mark is not None for other in self.lanes):
                return
            # Legs that are merged in order must be equally long, or the shorter one's worker would wait.
            spent = self.whole.spent / len(self.lanes) if self.end == math.inf else sum(lane.counted)
            length = marks.leg_length(spent, left, len(self.lanes))
            left -= length
            lane.mark = sum(lane.counted) + length
            lane.news = [self._news(lane, root) for root in self.whole.roots]
            self.lanes[:] = [*(other for other in self.lanes if other is not lane), lane]

    def _new_lane(self, place: int) -> Lane:
        roots = [
            root_branch(target, strands_for(self.problem, target, is_first_lane=False), root.state.noises)
            for target, root in enumerate(self.whole.roots)
        ]
        return Lane(place, Schedule(roots, self.whole.seed + (place << _PLACE_BITS)), [0.0] * len(roots))

    def _news(self, lane: Lane, root: Branch) -> News:
        formulas, root.waiting = root.waiting, {}
        if not (marks.listens(lane.place) or root.state.is_solved) or root.leader is None:
            return News(None, formulas)
        return News(replace(root.state, best_by_noise=[]), formulas, root.spent)

    def _deal_out(self) -> None:
        under_way = {*self._calls, *self._reports}
        for lane in self.lanes:
            if lane.mark is None or lane.place in under_way or lane is self._own:
                continue
            has_failed = lane.place in self._failed
            seconds = self.end - time.monotonic() - self.workers.delay
            if self._own is None and (has_failed or self._caller_works()):
                self._own = lane
            elif not has_failed and seconds > 0 and self.workers.has_room():
                stowing = self._stowing()
                sent = lane.for_worker(stowing.is_compressed)
                leg = Leg(sent, seconds, _LANES_SHARE * self.finishing_seconds, stowing)
                self._calls[lane.place] = self.workers.submit(run_leg, leg)

    def _stowing(self) -> Stowing:
        return Stowing(self.with_caches, self.workers.is_remote or len(self.lanes) > _MOST_UNCOMPRESSED_LANES)

    def _take_own_report(self, end: float | None) -> None:
        lane, self._own = self._own, None
        assert lane is not None
        self._reports[lane.place] = lane.report(self.problem, end)
        self._failed.discard(lane.place)
        if len(self.lanes) > _MOST_LIVE_LANES and end is None:
            lane.stow(self._stowing())

    def _collect(self) -> None:
        for position, lane in enumerate(self.lanes):
            if lane.place in self._calls and self.workers.has_ended(self._calls[lane.place]):
                result = self.workers.result(self._calls.pop(lane.place), run_leg)
                if result is None:
                    self._failed.add(lane.place)
                else:
                    self.lanes[position], self._reports[lane.place] = result
                    self._has_worker_answered = True

    def _next_to_merge(self) -> Lane | None:
        due = [lane for lane in self.lanes if lane.mark is not None]
        eligible = due[:1] if self.end == math.inf else due
        return next((lane for lane in eligible if lane.place in self._reports), None)

    def _merge(self, lane: Lane) -> None:
        """The first lane says what the noise is, and which rows are looked at."""
        report = self._reports.pop(lane.place)
        lane.counted = report.spent
        lane.mark = None
        lane.has_ended = report.has_ended
        for root, pool, work in zip(self.whole.roots, report.pools, report.work, strict=True):
            root.spent += work
            pools = (root.state, pool) if lane.place else (pool, root.state)
            with metered():
                install(root, merged(self.problem, *pools).state)
