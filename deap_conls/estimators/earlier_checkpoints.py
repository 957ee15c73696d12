"""Migrates an estimator's checkpoints of versions 1 to 3.

It reads them as plain JSON, and repeats what those releases computed, so that it keeps working when
the search's classes, or the meaning of weights and equal rows, change.
"""

import base64
import hashlib
import json
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.derived import Filled
from ..data.tables import Table
from ..runtime.checkpoint_file import EarlierCheckpoint
from ..runtime.storage import MAX_BYTES, Json
from ..search.problem import Problem
from ..search.schedule.checkpoints import Tokens, tokens_of
from ..search.schedule.storable import Reader

_ALGORITHMS = {"eaNSGA2": "nsga2", "eaElitist": "standard", "eaOffspringSelection": "offspring_selection"}
_LARGEST_SORTED_TABLE = 200_000  # cells
# Version 3 wrote an object as a list of its class's name and its fields. These are the places in such lists.
_SCHEDULE, _ELAPSED = 1, 3  # of the whole state
_ROOTS, _ISSUED = 1, 3  # of the schedule
_POOL, _FORMS_OF_ONE_GROUP, _SPENT = 1, 4, 7  # of a target's branch
_TASK_KEY, _FORMS, _FILLINGS = 1, 6, 7  # of its pool
_NOISE = 3  # of the pool's task


@dataclass
class Migration:
    """Towards the present run, which has this identity and these tables, as they were read from the user's."""

    identity: Json
    tables: Sequence[Table]
    problem: Problem
    has_derived_rows: bool  # as the rates of a system are

    def __call__(self, earlier: EarlierCheckpoint) -> tuple[Json, Json]:
        run = self._settings(earlier.run)
        is_same_data = earlier.run["data"] == " ".join(map(self._fingerprint, self.tables))
        if not is_same_data and self._can_prove_data(earlier.version):
            return run, {}
        state = self._state(earlier.sections)
        if not is_same_data:
            warnings.warn(
                f"The checkpoint {earlier.path!r} is from an earlier release, and cannot show that it has the "
                "same data. Its formulas are fitted anew, with the whole budget.",
                stacklevel=7,
            )
            state["elapsed"] = 0.0
            for target in state["targets"]:
                target |= {"work": 0.0, "noise": None}
        return run | {"data": self.identity["data"]}, state

    def _settings(self, run: Json) -> Json:
        loop = run["algorithm"]
        if loop.startswith("eaIslands"):
            algorithm = run.get("algorithm on each island", "nsga2")
            islands = int(loop.split()[-1])
        else:
            algorithm = _ALGORITHMS.get(loop, loop)
            islands = 1
        # "nsga2" was the default, and named the whole search.
        if algorithm == "nsga2" and self.identity["algorithm"] == "auto":
            algorithm = "auto"
        return run | {"algorithm": algorithm, "n_islands": islands}

    def _can_prove_data(self, version: int) -> bool:
        """Versions 1 and 2 took the fingerprint of rows that they had derived in another way in some cases."""
        if self.has_derived_rows or version == 3:
            return not self.has_derived_rows
        table = self.tables[0]
        has_gaps = any(isinstance(name, Filled) for name in table.names)
        depends_on_weights = table.weights is not None and (has_gaps or self.identity["loss"] == "log_loss")
        was_shuffled_twice = callable(self.problem.given[0].loss) and table.X.size > _LARGEST_SORTED_TABLE
        return not (depends_on_weights or was_shuffled_twice)

    def _fingerprint(self, table: Table) -> str:
        """Of the rows in a fixed shuffle. A small table was first sorted, and its equal rows were merged."""
        y = _smoothed(table.y > 0.5, table.weights) if self.identity["loss"] == "log_loss" else table.y
        codes = [category.codes for category in table.categories]
        times = table.times if self.identity["time"] else None
        rows = np.arange(len(y))
        weights = table.weights
        if table.X.size <= _LARGEST_SORTED_TABLE:
            cells = _present(table.X, *codes, y, table.sigma, table.censored, *table.sigma_x.values())
            _, rows, kinds = np.unique(np.column_stack(cells), axis=0, return_index=True, return_inverse=True)
            weights = np.bincount(kinds.ravel(), weights)[kinds.ravel()]
            weights = weights if np.ptp(weights) else None
        rows = rows[np.random.default_rng(0).permutation(len(rows))]
        digest = hashlib.sha256(ascii(table.names).encode())
        measurements = (weights, table.sigma, times, table.censored, *table.sigma_x.values())
        for column in _present(*table.X.T, y, *measurements):
            digest.update(column[rows].astype("<f8").tobytes())
        for column in codes:
            digest.update(column[rows].astype("<i8").tobytes())
        return digest.hexdigest()

    def _state(self, sections: list[Json]) -> Json:
        records = [record for section in sections for record in section.get("records", ())]
        evaluations = np.cumsum([record["nevals"] for record in records]).tolist()
        records = [record | {"gen": i, "evaluations": evaluations[i]} for i, record in enumerate(records)]
        state = {"jobs": 0, "elapsed": 0.0, "records": records, "cache": None}
        if "state" not in sections[0]:
            return state | {"targets": [self._evolved(sections)]}
        packed = _unpacked(sections[0]["state"])
        schedule = packed[_SCHEDULE]
        targets = list(map(self._target, schedule[_ROOTS][1:], sections[0]["formulas"]))
        return state | {"targets": targets, "jobs": schedule[_ISSUED], "elapsed": packed[_ELAPSED]}

    def _evolved(self, sections: list[Json]) -> Json:
        """Versions 1 and 2 stored populations of trees on the user's inputs, without their scaling terms."""
        task = self.problem.given[0]
        names = task.table.names
        read = Reader(task.table.names, {})

        def node(kind: str, *fields: Any) -> list[object]:
            if kind == "v":
                return ["input", fields[0], names[fields[0]], fields[1]]
            return [{"f": "function", "c": "number"}[kind], *fields]

        formulas = []
        # With a template they were evolved on the tables of its holes, which were not stored.
        if self.problem.template is None:
            for section in filter(None, sections):
                for entry in (*section["archive"], *section["population"]):
                    tree = [read(node(*token)) for token in entry["nodes"]]
                    formulas.append(tokens_of(task.with_scaling(tree), names))
        return {"formulas": formulas, "group_forms": [], "fillings": [], "noise": None, "work": 0.0}

    def _target(self, branch: list[Any], formulas: list[list[Any]]) -> Json:
        pool = branch[_POOL]
        noise = pool[_TASK_KEY][_NOISE]
        # Version 3 stored formulas in the search's frame, whose rule for origins has not changed since.
        origins = dict(zip(self.problem.given[0].table.names, self.problem.frame.origins, strict=True))
        forms = [*pool[_FORMS][1:], *branch[_FORMS_OF_ONE_GROUP][1:]]
        return {
            "formulas": [_tokens(tree, origins) for tree in formulas],
            "group_forms": [_tokens(tree, origins) for tree in forms],
            "fillings": [
                {
                    "holes": {hole: _tokens(tree, {}) for hole, tree in holes[1:]},
                    "constants": dict(constants[1:]),
                }
                for _, (_, holes, constants) in pool[_FILLINGS][1:]
            ],
            "noise": None if noise is None else noise[1],
            "work": branch[_SPENT],
        }


def _present(*columns: np.ndarray | None) -> list[np.ndarray]:
    return [column for column in columns if column is not None]


def _smoothed(is_inside: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """A class's targets. Unequal whole weights counted rows, and others gave Kish's effective number."""
    weights = np.ones(len(is_inside)) if weights is None else weights
    shares = weights / weights.max()
    shares = shares / shares.sum()
    if not np.ptp(weights):
        evidence = float(len(weights))
    elif (weights % 1).any():
        evidence = 1.0 / float(np.sum(shares**2))
    else:
        evidence = float(weights.mean()) * len(weights)
    rows = shares * evidence
    return np.where(is_inside, 1 - 0.5 / (rows[is_inside].sum() + 1), 0.5 / (rows[~is_inside].sum() + 1))


def _unpacked(text: str) -> list[Any]:
    try:
        return json.loads(zlib.decompressobj().decompress(base64.b64decode(text), MAX_BYTES))
    except zlib.error as error:
        raise ValueError(str(error)) from error


def _tokens(tree: list[Any], origins: dict[str, float]) -> Tokens:
    tokens: Tokens = []
    for node in tree[1:]:
        if node[0] != "input":
            tokens.append(node)
            continue
        _, _, name, weight = node
        if weight is not None:
            tokens += [["function", "mul"], ["number", weight, False]]
        if origin := origins.get(name):
            tokens += [["function", "sub"], ["input", name], ["number", origin, False]]
        else:
            tokens.append(["input", name])
    return tokens
