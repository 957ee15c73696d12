"""A whole search in a checkpoint. `docs/formats-and-limits.md` describes the fields.

The formulas, a template's fillings, the noise and the work spent are fields that every later release
reads. The rest of the state is a cache, which lets the search go on exactly where it stopped.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ...fitting.likelihoods import likelihood_from_json
from ...knowledge.template import Filling
from ...runtime.checkpoint_file import CheckpointFile
from ...runtime.storage import Json, damaged
from ...runtime.work import metered
from ...trees.nodes import Constant, Node, Nodes, Variable
from ...trees.text import as_written
from ..lanes.lane import Lane, Stowed
from ..plan import strands_for
from ..pool import Pool
from ..problem import Problem
from ..structure.holes import start_from
from .sequence import Schedule
from .storable import Reader, pack, unpack
from .strands import Branch

# A formula's nodes in prefix order: ["function", name], ["number", value, is_fixed] or ["input", name].
Tokens = list[list[str | float]]


@dataclass
class SearchState:
    """How far a search has come."""

    # Of the only lane. Once there are `lanes`, it has no strands, but their merged pools and all of their work.
    schedule: Schedule
    records: list[Json] = field(default_factory=list)  # of the logbook
    elapsed: float = 0.0
    lanes: list[Lane] = field(default_factory=list)


def save(file: CheckpointFile, problem: Problem, state: SearchState) -> None:
    head = [state.schedule, *(replace(lane, schedule=None) for lane in state.lanes)]
    file.save(
        {
            "targets": [_fields_of(root, problem) for root in state.schedule.roots],
            "jobs": state.schedule.issued,
            "elapsed": state.elapsed,
            "records": state.records,
            "cache": pack(head, _context(problem)),
            "lanes": [lane.cache() for lane in state.lanes],
        }
    )


def resume(file: CheckpointFile, problem: Problem, fresh: Schedule) -> SearchState:
    """The stored search. Without a cache that this release can use, `fresh` takes over what it had found."""
    if not (stored := file.state):
        return SearchState(fresh)
    with damaged(file.path):
        if (cached := _cached(stored, problem)) is not None:
            schedule, lanes = cached
        else:
            schedule, lanes = replace(fresh, issued=int(stored["jobs"])), []
            for root, fields in zip(schedule.roots, stored["targets"], strict=False):
                _restore(root, fields, problem)
            warnings.warn(
                f"The checkpoint {file.path!r} was written by another release, whose cache is discarded. "
                "The search goes on from its formulas, its noise and the work that it had spent, "
                "and may end otherwise than an unbroken run would.",
                stacklevel=5,
            )
        return SearchState(schedule, list(stored["records"]), float(stored["elapsed"]), lanes)


def _cached(stored: Json, problem: Problem) -> tuple[Schedule, list[Lane]] | None:
    """None unless this release can use every part of the cache."""
    head = unpack(stored["cache"], _context(problem), _reader(problem))
    if head is None:
        return None
    if not (isinstance(head, list) and isinstance(head[0], Schedule)):
        raise ValueError("it holds no search")
    for lane, cache in zip(head[1:], stored["lanes"], strict=True):
        schedule = unpack(cache, (), _reader(problem))
        if schedule is None:
            return None
        if not (isinstance(lane, Lane) and isinstance(schedule, Schedule)):
            raise ValueError("it holds no lane")
        lane.schedule = Stowed.of(schedule, cache)
    return head[0], head[1:]


def _context(problem: Problem) -> list[str]:
    """The cache also depends on the rows as the search sees them, and on the strands of the plan."""
    return [
        *(task.table.fingerprint() for task in problem.tasks),
        *(type(strand).__name__ for strand in strands_for(problem, 0)),
    ]


def _reader(problem: Problem) -> Reader:
    task = problem.tasks[0]
    assert task.space is not None
    return Reader(task.table.names, task.space.pset.mapping)


def tokens_of(tree: Sequence[Node], names: Sequence[str]) -> Tokens:
    """`names` are those of the inputs, by position."""

    def token(node: Node) -> list[str | float]:
        if isinstance(node, Variable):
            return ["input", str(names[node.column.position])]
        if isinstance(node, Constant):
            return ["number", node.number, node.fixed]
        return ["function", node.name]

    return list(map(token, as_written(tree)))


def _tree_of(tokens: Tokens, names: Sequence[str], read: Reader) -> Nodes:
    return tuple(
        read(["input", names.index(token[1]), token[1], None] if token[0] == "input" else token)
        for token in tokens
    )


def _arguments_of(problem: Problem, hole: str) -> list[str]:
    assert problem.template is not None
    return [f"u{place}" for place in range(len(problem.template.holes[hole].arguments))]


def _fields_of(root: Branch, problem: Problem) -> Json:
    names = problem.given[0].table.names

    def on_given_columns(trees: Iterable[Nodes]) -> list[Tokens]:
        written = []
        for tree in trees:
            try:
                written.append(tokens_of(problem.leaving(tree), names))
            except ValueError:  # past a formula's limits, so the pool would not take it either
                continue
        return written

    state = root.state
    leaders = [candidate.tree for candidate in state.candidates]
    return {
        "formulas": on_given_columns([*leaders, *root.waiting.values()]),
        "group_forms": on_given_columns([*state.forms, *root.forms]),
        "fillings": [
            {
                "holes": {
                    hole: tokens_of(tree, _arguments_of(problem, hole))
                    for hole, tree in filling.holes.items()
                },
                "constants": filling.constants,
            }
            for filling in state.fillings.values()
        ],
        "noise": None if root.task_key.noise is None else root.task_key.noise.to_json(),
        "work": root.spent,
    }


def _restore(root: Branch, fields: Json, problem: Problem) -> None:
    names = problem.given[0].table.names
    read = _reader(problem)

    def in_frame(formulas: list[Tokens]) -> list[Nodes]:
        # An input's name is its rule, and another release may derive other inputs from the same columns.
        usable = [f for f in formulas if all(token[1] in names for token in f if token[0] == "input")]
        return [problem.entering(_tree_of(tokens, names, read)) for tokens in usable]

    def filling_of(entry: Json) -> Filling:
        holes = {
            hole: _tree_of(tokens, _arguments_of(problem, hole), read)
            for hole, tokens in entry["holes"].items()
        }
        return Filling(holes, entry["constants"])

    noise = None if fields["noise"] is None else likelihood_from_json(fields["noise"])
    root.state = replace(root.state, task_key=replace(root.task_key, noise=noise))
    root.spent = root.improved_at = float(fields["work"])
    if problem.template is not None:
        start_from(problem, root, list(map(filling_of, fields["fillings"])))
        return
    formulas = in_frame(fields["formulas"])
    # Their work was counted when it was first done.
    with metered():
        pool = Pool(problem, root.state)
        pool.add(formulas)
        pool.state.forms = in_frame(fields["group_forms"])
        pool.state.is_solved = pool.is_solved()
    root.state = pool.state
    # Some were never fitted on these rows and under this noise.
    root.offer("stored", formulas)
