"""A whole search in a checkpoint, and the formulas of checkpoints that another schedule wrote."""

import base64
import json
import zlib
from dataclasses import dataclass, field

from ...evolution.checkpoints import Checkpoint
from ...runtime.checkpoint_file import CheckpointFile, Section
from ...runtime.storage import MAX_BYTES, Json, damaged, to_json
from ...trees.individuals import Individual
from ...trees.nodes import Nodes
from ..evolution import toolbox_for
from ..problem import Problem
from .sequence import Schedule
from .storable import Reader, Writer, storable

# Raise this whenever a storable class changes. A checkpoint of another revision resumes from its formulas.
REVISION = 2


@storable
@dataclass
class Progressed:
    """How far a search has come."""

    schedule: Schedule
    records: list[Json] = field(default_factory=list)  # of the logbook
    elapsed: float = 0.0


def save(file: CheckpointFile, state: Progressed) -> None:
    formulas = [
        [Writer()(tree) for tree in (*(c.tree for c in root.standing.candidates), *root.waiting.values())]
        for root in state.schedule.roots
    ]
    packed = base64.b64encode(zlib.compress(to_json(Writer()(state)).encode(), 1)).decode()
    content = {"revision": REVISION, "formulas": formulas, "records": state.records, "state": packed}
    file.replace_sections([content])


def resume(file: CheckpointFile, problem: Problem, fresh: Progressed) -> Progressed:
    """The stored search, or else the fresh one with the stored formulas and log."""
    task = problem.tasks[0]
    assert task.space is not None
    read = Reader(task.table.names, task.space.pset.mapping)
    with damaged(file.path):
        for position, section in enumerate(file.sections):
            if section.get("revision") == REVISION:
                return _unpacked(section["state"], read)
            formulas = [list(map(read, trees)) for trees in section.get("formulas", ())]
            for root, trees in zip(
                fresh.schedule.roots, formulas or [_evolved(file, position, problem)], strict=False
            ):
                # A template's formulas cannot be taken apart into its holes again.
                root.offer(f"stored {position}", trees if problem.template is None else [])
            for record in section.get("records", ()):
                log(fresh.records, record)
    return fresh


def log(records: list[Json], record: Json) -> None:
    """Appends a generation's record, numbered as the next."""
    before = records[-1]["evaluations"] if records else 0
    records.append(record | {"gen": len(records), "evaluations": before + record["nevals"]})


def _unpacked(text: str, read: Reader) -> Progressed:
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(text), MAX_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    if not isinstance(state := read(json.loads(content)), Progressed):
        raise ValueError("it holds no search")
    return state


def _evolved(file: CheckpointFile, position: int, problem: Problem) -> list[Nodes]:
    """The formulas of versions 1 and 2, which stored populations."""
    task = problem.given[0]
    toolbox = toolbox_for(problem, task)
    state = Checkpoint(
        Section(file, position, {}), "", toolbox, [Individual((), toolbox.evaluate.weights)]
    ).load()
    return (
        [problem.entering(task.with_scaling(tree)) for tree in (*state.archive, *state.population)]
        if state
        else []
    )
