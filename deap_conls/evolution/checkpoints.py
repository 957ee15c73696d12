"""Checkpoints: the state of a run between two generations, as versioned JSON."""

import os
from dataclasses import dataclass
from typing import Any

from deap import gp

from ..fitting.multi_objective import find_conls
from ..runtime.storage import damaged, read_document, write_document
from ..trees.functions import find_function
from ..trees.individuals import clone
from ..trees.nodes import Constant, Node, Operator, Tree, Variable, operator_node, subtree_end
from ..trees.stock import holds_number, with_number

FORMAT, VERSION = "checkpoint", 1


@dataclass
class State:
    population: list[Tree]
    crowding: list[Any]  # each individual's (rank, distance), which later selections overwrite
    archive: list[Tree]
    hall_of_fame: list[Tree]
    records: list[dict[str, Any]]
    random_state: Any
    evaluations: int
    elapsed: float
    finished: str | None


def read_matching(path: str | os.PathLike[str], identity: dict[str, Any]) -> dict[str, Any]:
    document = read_document(path, FORMAT, VERSION)
    with damaged(path):
        differing = [key for key, value in identity.items() if document["run"][key] != value]
    if differing:
        raise ValueError(
            f"The checkpoint {os.fspath(path)!r} is from a run with other {' and '.join(differing)}. "
            "Resume it with the same, or name a new file."
        )
    return document


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], algorithm: str, toolbox: Any, template: Tree) -> None:
        conls = find_conls(toolbox.evaluate)
        if conls is None:
            raise ValueError(
                "Checkpoints need a CoNLS or MultiObjective as toolbox.evaluate, to know the data."
            )
        self.path, self.template, self.translator = path, template, conls._translate
        self.pset = getattr(toolbox, "pset", None)
        if self.pset is None and not self.translator.ours:
            raise ValueError("To checkpoint trees of your own primitive set, set toolbox.pset = pset.")
        if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
            raise FileNotFoundError(f"The folder for the checkpoint {os.fspath(path)!r} does not exist.")
        objective = conls._objective.objective
        self.identity = {
            # A search on a sample answers for the whole table.
            "data": getattr(toolbox, "data_fingerprint", None) or conls._data.table.fingerprint(),
            "algorithm": algorithm,
            "objective": [objective if isinstance(objective, str) else "callable", *template.fitness.weights],
            "functions": sorted(self.translator.operators),
        }

    def save(self, state: State) -> None:
        lists = {name: [self._write(tree) for tree in getattr(state, name)] for name in _TREE_LISTS}
        write_document(self.path, FORMAT, VERSION, {"run": self.identity, **vars(state), **lists})

    def load(self) -> State | None:
        if not os.path.exists(self.path):
            return None
        document = read_matching(self.path, self.identity)
        with damaged(self.path):
            state = State(**{name: document[name] for name in State.__annotations__})
            for name in _TREE_LISTS:
                setattr(state, name, [self._read(entry) for entry in document[name]])
            for individual, crowding in zip(state.population, state.crowding, strict=True):
                if crowding:
                    individual.fitness.rank, individual.fitness.crowding_dist = crowding
            version, words, spare = state.random_state
            state.random_state = (version, tuple(words), spare)
        return state

    def _write(self, tree: Tree) -> dict[str, Any]:
        return {"nodes": [_write_node(node) for node in tree], "fitness": tree.fitness.wvalues}

    def _read(self, entry: dict[str, Any]) -> Tree:
        tree = clone(self.template)
        list.__setitem__(tree, slice(None), [self._read_node(*token) for token in entry["nodes"]])
        if subtree_end(tree, 0) != len(tree):
            raise ValueError("a tree has nodes left over")
        tree.fitness.wvalues = tuple(map(float, entry["fitness"]))
        return tree

    def _read_node(self, kind: str, *fields: Any) -> Node:
        if kind == "f":
            return self.translator.operators.get(fields[0]) or operator_node(find_function(fields[0]), None)
        if kind == "v":
            return Variable(self.translator.columns[fields[0]], fields[1])
        if kind == "c":
            return Constant(*fields)
        pset: Any = self.pset
        if kind == "n":
            return gp.Terminal(fields[0], False, pset.ret)
        node = pset.mapping[fields[0]]
        return with_number(object.__new__(node), fields[1]) if kind == "e" else node


_TREE_LISTS = ("population", "archive", "hall_of_fame")


def _write_node(node: Node) -> tuple[Any, ...]:
    if isinstance(node, Operator):
        return "f", node.name
    if isinstance(node, Variable):
        return "v", node.column.position, None if node.fixed else node.weight
    if isinstance(node, Constant):
        return "c", node.number, node.fixed
    if isinstance(type(node), gp.MetaEphemeral):
        return "e", node.name, node.value
    return ("n", node.value) if holds_number(node) else ("s", node.name if node.arity else node.value)
