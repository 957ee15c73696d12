"""The state of a run between two generations, to and from a checkpoint."""

import random
from dataclasses import dataclass
from typing import Any

from deap import base, gp

from ..fitting.conls import CoNLS
from ..fitting.likelihoods.piecewise import loss_argument
from ..fitting.multi_objective import find_conls, unwrap
from ..runtime.checkpoint_file import CheckpointFile
from ..runtime.checks import check_count, check_range
from ..runtime.storage import Json, PathLike, damaged
from ..trees.functions import find_function
from ..trees.individuals import clone
from ..trees.nodes import Constant, Node, Operator, PrimitiveSet, Tree, Variable, operator_node, subtree_end
from ..trees.stock import holds_number, with_number


@dataclass
class State:
    population: list[Tree]
    crowding: list[tuple[int, float] | None]  # rank and distance, which later selections overwrite
    archive: list[Tree]
    hall_of_fame: list[Tree]
    records: list[Json]
    random_state: tuple[int, tuple[int, ...], float | None]
    evaluations: int
    elapsed: float
    finished: str | None


def name_of(setting: object) -> object:
    """A function as a checkpoint knows it."""
    return getattr(setting, "__name__", type(setting).__name__) if callable(setting) else setting


def _identity(algorithm: str, toolbox: base.Toolbox, conls: CoNLS, population: list[Tree]) -> Json:
    objective = conls._objective.objective
    operators = conls._translate.operators
    size_limits = getattr(getattr(toolbox, "mate", None), "keywords", {})
    return {
        "data": conls._data.table.fingerprint(),
        "algorithm": algorithm,
        "objective": [
            objective if isinstance(objective, str) else "callable",
            *population[0].fitness.weights,
        ],
        "functions": sorted([*operators, *conls._translate.unknown]),
        "loss": name_of(conls._data.own_loss.function)
        if conls._data.own_loss
        else loss_argument(conls._data.likelihood),
        "population size": len(population),
        "max_length": size_limits.get("max_length"),
        "max_depth": size_limits.get("max_depth"),
        "complexity": list(map(name_of, getattr(unwrap(toolbox.evaluate), "measures", ()))),
        "limits": {name: operators[name].limits for name in sorted(operators) if operators[name].limits},
    }


class Checkpoint:
    def __init__(self, path: PathLike, algorithm: str, toolbox: base.Toolbox, population: list[Tree]) -> None:
        conls = find_conls(toolbox.evaluate)
        if conls is None:
            raise ValueError(
                "Checkpoints need a CoNLS or MultiObjective as toolbox.evaluate, to know the data."
            )
        if conls._translate.adfs:
            raise ValueError("A checkpoint holds single trees, and no ADFs. Pickle the population instead.")
        self.template = population[0]
        self.translator = conls._translate
        self.pset = getattr(toolbox, "pset", None)
        if self.pset is None and not self.translator.ours:
            raise ValueError("To checkpoint trees of your own primitive set, set toolbox.pset = pset.")
        self.file = CheckpointFile(path, _identity(algorithm, toolbox, conls, population))

    def save(self, state: State) -> None:
        lists = {name: [self._write(tree) for tree in getattr(state, name)] for name in _TREE_LISTS}
        self.file.save(vars(state) | lists)

    def load(self) -> State | None:
        if not (content := self.file.state):
            return None
        with damaged(self.file.path):
            state = State(**{name: content[name] for name in State.__annotations__})
            for name in _TREE_LISTS:
                setattr(state, name, [self._read(entry) for entry in content[name]])
            for individual, crowding in zip(state.population, state.crowding, strict=True):
                if crowding:
                    individual.fitness.rank, individual.fitness.crowding_dist = (
                        int(crowding[0]),
                        float(crowding[1]),
                    )
            version, words, spare = state.random_state
            state.random_state = (version, tuple(words), spare)
            _check(state)
        return state

    def _write(self, tree: Tree) -> Json:
        return {"nodes": [_write_node(node) for node in tree], "fitness": tree.fitness.wvalues}

    def _read(self, entry: Json) -> Tree:
        tree = clone(self.template)
        list.__setitem__(tree, slice(None), [self._read_node(*token) for token in entry["nodes"]])
        if subtree_end(tree, 0) != len(tree):
            raise ValueError("a tree has nodes left over")
        tree.fitness.wvalues = tuple(map(float, entry["fitness"]))
        if len(tree.fitness.wvalues) not in (0, len(tree.fitness.weights)):
            raise ValueError("a fitness has the wrong number of values")
        return tree

    def _read_node(self, kind: str, *fields: Any) -> Node:
        if kind == "f":
            return self.translator.operators.get(fields[0]) or operator_node(find_function(fields[0]), None)
        if kind == "v":
            return Variable(self.translator.columns[fields[0]], fields[1])
        if kind == "c":
            return Constant(*fields)
        pset: PrimitiveSet = self.pset
        if kind == "n":
            terminals = (node for node in pset.mapping.values() if isinstance(node, gp.Terminal))
            return gp.Terminal(
                fields[0], False, next((t.ret for t in terminals if holds_number(t)), pset.ret)
            )
        node = pset.mapping[str(fields[0])]
        return with_number(object.__new__(node), fields[1]) if kind == "e" else node


_TREE_LISTS = ("population", "archive", "hall_of_fame")


def _check(state: State) -> None:
    """Version 1 has no checksum, so what a run would stumble over later is looked at now."""
    random.Random().setstate(state.random_state)
    check_count("evaluations", state.evaluations)
    check_range("elapsed", state.elapsed, 0)
    check_count("the size of the population", len(state.population), 1)
    for record in state.records:
        check_count("a generation", record["gen"])
        check_count("a generation's evaluations", record["evaluations"])
        float(record["best"] + 0)


def _write_node(node: Node) -> tuple[object, ...]:
    if isinstance(node, Operator):
        return "f", node.name
    if isinstance(node, Variable):
        return "v", node.column.position, None if node.fixed else node.weight
    if isinstance(node, Constant):
        return "c", node.number, node.fixed
    if isinstance(type(node), gp.MetaEphemeral):
        return "e", node.name, node.value
    return ("n", node.value) if holds_number(node) else ("s", node.name if node.arity else node.value)
