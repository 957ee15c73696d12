"""A model as a JSON object. Fronts, ensembles, classes and systems hold the same objects."""

from typing import TypeVar

from ...data.derived import Elapsed, Indicator, Missing
from ...data.tables import column_names
from ...fitting.likelihoods import likelihood_from_json
from ...knowledge.statement import Knowledge
from ...runtime.storage import Json
from ...trees.functions import BUILT_IN
from ...trees.nodes import Variable
from ...trees.parsing import parse
from ..accuracy import Accuracy
from ..formula import Formula
from .functions import read_function, write_function
from .uncertainty import read_uncertainty, write_uncertainty

M = TypeVar("M", bound=Formula)
# Version 1 has none of these fields, and version 2 lacks the last six, and version 3 the last three.
_DEFAULTS: Json = {
    "noise": {"loss": "squared_error"},
    "levels": {},
    "cells": {},
    "knowledge": {},
    "target": None,
    "group": None,
    "uncertainty": None,
    "zones": {},
    "gap_markers": [],
    "accuracy": None,
}


def write_model(model: Formula) -> Json:
    training = model.training
    uncertainty = None if training.estimate is None else training.uncertainty
    rivals = uncertainty.rivals if uncertainty else ()
    nodes = [*model.nodes, *(node for rival in rivals for node in rival.tree)]
    inputs = [node.column.name for node in nodes if isinstance(node, Variable)]
    zones = {name.column: name.zone for name in inputs if isinstance(name, Elapsed) and name.zone}
    return {
        "formula": str(model),
        "columns": model.columns,
        "ordered": model.schema.is_ordered,
        "ranges": model.ranges,
        "functions": {
            node.name: write_function(node.function)
            for node in nodes
            if node.arity and node.name not in BUILT_IN
        },
        "noise": training.likelihood.to_json(),
        "levels": {
            name.column: name.known for name in inputs if isinstance(name, Indicator | Missing) and name.known
        },
        **({"zones": zones} if zones else {}),
        "cells": training.cells,
        **({"gap_markers": training.gap_markers} if training.gap_markers else {}),
        **({"accuracy": training.accuracy._asdict()} if training.accuracy else {}),
        "knowledge": training.knowledge,
        "target": training.target,
        "group": model.schema.group,
        "uncertainty": uncertainty and write_uncertainty(uncertainty, "pi" not in model.columns),
    }


def read_model(kind: type[M], entry: Json) -> M:
    entry = _DEFAULTS | entry
    columns = column_names(entry["columns"].copy())
    functions = {name: read_function(name, definition) for name, definition in entry["functions"].items()}
    ranges = {name: (float(low), float(high)) for name, (low, high) in entry["ranges"].items()}
    levels = {
        name: [level if level is None or isinstance(level, str) else float(level) for level in known]
        for name, known in entry["levels"].items()
    }
    zones = {name: str(zone) for name, zone in entry["zones"].items()}
    nodes, names = parse(entry["formula"], columns, True, functions, levels, zones=zones)
    uncertainty = None
    if entry["uncertainty"]:
        uncertainty = read_uncertainty(
            entry["uncertainty"],
            lambda text, slots: parse(text, (*columns, *slots), True, functions, levels, zones=zones)[0],
        )
    model = kind(nodes, names, ranges, bool(entry["ordered"]), group=entry["group"] and str(entry["group"]))
    return model.with_training(
        likelihood=likelihood_from_json(entry["noise"]),
        knowledge=Knowledge.from_arguments(entry["knowledge"]).to_json(),
        estimate=uncertainty,
        target=entry["target"] and str(entry["target"]),
        cells={name: str(cell) for name, cell in entry["cells"].items()},
        gap_markers=tuple(map(str, entry["gap_markers"])),
        accuracy=entry["accuracy"] and Accuracy.from_json(entry["accuracy"]),
    )
