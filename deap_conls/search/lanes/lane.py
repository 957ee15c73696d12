"""A lane is a whole search with its own seed. It runs in legs, each in one process, from one mark to the next."""

import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cloudpickle

from ...engine.machine.compilation import load_kernels
from ...rewriting.simplifier import Simplifier
from ...runtime.storage import Json
from ...runtime.work import Abandoned, after, clock, metered
from ...trees.nodes import Nodes
from ..pool import PoolState
from ..pool_updates import install, last_pool, review_if_due
from ..problem import Problem
from ..schedule.sequence import Schedule
from ..schedule.storable import pack, storable
from ..schedule.strands import Branch
from .merging import merged

# At a mark, a lane finishes its new formulas for up to this share of the leg's work.
_FINISHING_SHARE = 0.05
_SHARE_FOR_WAITING_FORMULAS = 0.4  # of that
_PRUNED_LEADERS = 3


@storable
class News(NamedTuple):
    """What a lane is told about one target at a mark."""

    pool: PoolState | None  # that of all lanes
    formulas: dict[str, Nodes]  # from callbacks
    spent: float = 0.0  # by all lanes, on that pool


class Stowing(NamedTuple):
    with_cache: bool
    is_compressed: bool  # to a quarter, which doubles the time that it takes


class Stowed(NamedTuple):
    """A lane's schedule between two legs. The caller keeps it without looking into it, so any worker can go on."""

    pickled: bytes
    cache: Json | None  # for a checkpoint
    is_compressed: bool

    @classmethod
    def of(cls, schedule: Schedule, cache: Json | None, is_compressed: bool = True) -> "Stowed":
        pickled = cloudpickle.dumps(schedule)
        return cls(zlib.compress(pickled, 1) if is_compressed else pickled, cache, is_compressed)

    def opened(self) -> Schedule:
        return cloudpickle.loads(zlib.decompress(self.pickled) if self.is_compressed else self.pickled)


@storable
@dataclass
class Lane:
    place: int
    schedule: Schedule | Stowed | None  # None only in a checkpoint, which has each schedule apart
    counted: list[float]  # its work on each target, as of its last report
    mark: float | None = None  # the work at which its present leg ends, if it has one
    news: list[News] = field(default_factory=list)  # by target, until the leg has begun
    known: list[float] = field(default_factory=list)  # the scores in its pools when the leg began
    has_ended: bool = False

    def live(self) -> Schedule:
        if isinstance(self.schedule, Stowed):
            self.schedule = self.schedule.opened()
        assert isinstance(self.schedule, Schedule)
        return self.schedule

    def stow(self, how: Stowing) -> None:
        if isinstance(self.schedule, Schedule):
            self.schedule = Stowed.of(
                self.schedule, self.cache() if how.with_cache else None, how.is_compressed
            )

    def for_worker(self, is_compressed: bool) -> "Lane":
        self.stow(Stowing(False, is_compressed))
        assert isinstance(self.schedule, Stowed)
        return replace(self, schedule=self.schedule._replace(cache=None))

    def cache(self) -> Json:
        if isinstance(self.schedule, Stowed):
            return self.schedule.cache or pack(self.schedule.opened(), ())
        return pack(self.schedule, ())

    def step(self, problem: Problem, is_abandoned: Callable[[], bool]) -> bool:
        """Runs the leg's next job. False if it has none left."""
        schedule = self.live()
        assert self.mark is not None
        if self.news:
            for root, news in zip(schedule.roots, self.news, strict=True):
                _hear(problem, root, news)
            self.news = []
            self.known = [candidate.score for root in schedule.roots for candidate in root.state.candidates]
        return schedule.spent < self.mark and schedule.step(problem, is_abandoned) is not None

    def report(self, problem: Problem, end: float | None = None) -> "Report":
        """At its mark; or, with the time at which to `end`, where it was cut off. The lane stays as it is."""
        schedule = self.live()
        assert self.mark is not None
        spent = [root.spent for root in schedule.roots]
        work = [now - before for now, before in zip(spent, self.counted, strict=True)]
        pools = []
        for place, root in enumerate(schedule.roots):
            if end is not None:
                pools.append(self._finished(problem, root, after(1 / (len(spent) - place), end)))
                continue
            with metered() as meter:
                pools.append(self._finished(problem, root, _FINISHING_SHARE * work[place]))
            work[place] += meter.seconds
        return Report(pools, spent, work, has_ended=end is None and schedule.spent < self.mark)

    def _finished(self, problem: Problem, root: Branch, deadline: float) -> PoolState:
        """With what was still waiting to be scored, and with the leaders of this leg pruned."""
        pool = last_pool(problem, root, after(_SHARE_FOR_WAITING_FORMULAS, deadline))
        simplifier = Simplifier(pool.sample)
        for candidate in pool.ranked()[:_PRUNED_LEADERS]:
            if not pool.has_template and candidate.score not in self.known and clock() < deadline:
                pool.keep(step.candidate for step in simplifier.steps(candidate, deadline))
        return pool.state


def _hear(problem: Problem, root: Branch, news: News) -> None:
    root.waiting |= news.formulas
    if news.pool is not None:
        root.spent_elsewhere = news.spent - root.spent
        with metered():
            pool = merged(problem, root.state, news.pool)
            if not pool.has_template:
                review_if_due(pool)
                pool.state.is_solved = pool.is_solved()
        install(root, pool.state)


class Report(NamedTuple):
    """What a leg has brought, for each target."""

    pools: list[PoolState]
    spent: list[float]  # by the lane's schedule, in all
    work: list[float]  # of this leg
    has_ended: bool  # whether the lane has nothing left to do, as after an exact formula


class Leg(NamedTuple):
    """As it is sent to a worker. Seconds count from its arrival, since two machines' clocks may differ."""

    lane: Lane
    seconds: float  # until it is cut off
    finishing_seconds: float  # after that
    stowing: Stowing


def prepare() -> None:
    """Loading this function imports all that a leg needs."""
    load_kernels()


def run_leg(problem: Problem, leg: Leg, is_abandoned: Callable[[], bool]) -> tuple[Lane, Report]:
    lane, end = leg.lane, time.monotonic() + leg.seconds

    def is_over() -> bool:
        return is_abandoned() or time.monotonic() >= end

    with suppress(Abandoned):
        while lane.step(problem, is_over) and not is_over():
            pass
    if is_abandoned():
        raise Abandoned
    report = lane.report(problem, end + leg.finishing_seconds if is_over() else None)
    lane.stow(leg.stowing)
    return lane, report
