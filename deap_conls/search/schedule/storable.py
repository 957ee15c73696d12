"""The search's private state as JSON, for a checkpoint's cache. Only the classes marked here are ever made from a file."""

import base64
import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from ...data.derived import PerLevel
from ...data.tables import Table
from ...fitting.criterion import SharedScale
from ...fitting.likelihoods import Likelihood, likelihood_from_json
from ...fitting.task import Candidate
from ...knowledge.template import Filling
from ...runtime.storage import MAX_BYTES, Json, to_json
from ...trees.building import Expression
from ...trees.functions import find_function
from ...trees.nodes import Column, Constant, Operator, Variable, operator_node

Class = TypeVar("Class", bound=type)
_CLASSES: dict[str, type] = {
    kind.__name__: kind for kind in (Table, Candidate, SharedScale, Filling, Expression)
}


def storable(kind: Class) -> Class:
    """Marks a dataclass or a named tuple that holds nothing but plain data, nodes and other such classes."""
    _CLASSES[kind.__name__] = kind
    return kind


def _layout(classes: Iterable[str], context: Sequence[str]) -> str:
    """A hash that changes when one of these classes is gone, or has other fields or types."""

    def fields_of(kind: type | None) -> list[str]:
        if is_dataclass(kind):
            return [f"{field.name}: {field.type}" for field in fields(kind)]
        return [f"{name}: {type_}" for name, type_ in getattr(kind, "__annotations__", {}).items()]

    described = [[name, *fields_of(_CLASSES.get(name))] for name in classes]
    return hashlib.sha256(to_json([described, context]).encode()).hexdigest()


def pack(value: object, context: Sequence[str]) -> Json:
    """The value, keyed by the layout of the classes that it holds and by whatever else it depends on."""
    write = Writer()
    content = base64.b64encode(zlib.compress(to_json(write(value)).encode(), 1)).decode()
    classes = sorted(write.classes)
    return {"classes": classes, "layout": _layout(classes, context), "content": content}


def unpack(cache: Json | None, context: Sequence[str], read: "Reader") -> object:
    """What `pack` was given, or None if the layout or the context has changed since."""
    if cache is None or cache["layout"] != _layout(cache["classes"], context):
        return None
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(cache["content"]), MAX_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    return read(json.loads(content))


class Writer:
    """An object that is met twice is written once, so that it is one object again when it is read."""

    def __init__(self) -> None:
        self._places: dict[int, int] = {}
        self.classes: set[str] = set()  # those that were written

    def __call__(self, value: Any) -> object:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Operator):
            return ["function", value.name]
        if isinstance(value, Constant):
            return ["number", value.number, value.fixed]
        if isinstance(value, Variable):
            name = value.column.name
            if isinstance(name, PerLevel):
                return ["by level", value.column.position, name.column, list(name.numbers.items())]
            return ["input", value.column.position, str(name), None if value.fixed else value.weight]
        if isinstance(value, bytes):
            return ["bytes", base64.b64encode(value).decode()]
        if isinstance(value, Likelihood):
            return ["noise", value.to_json()]
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) or is_dataclass(value):
            return self._shared(value)
        if isinstance(value, Mapping):
            return ["dict", *([self(key), self(entry)] for key, entry in value.items())]
        if hasattr(value, "_fields"):
            return self._instance(value, value)
        return ["list" if isinstance(value, list) else "tuple", *map(self, value)]

    def _instance(self, value: object, parts: Iterable[object]) -> list[object]:
        self.classes.add(type(value).__name__)
        return [type(value).__name__, *map(self, parts)]

    def _shared(self, value: Any) -> object:
        if id(value) in self._places:
            return ["again", self._places[id(value)]]
        if isinstance(value, np.ndarray):
            kind = f"<{value.dtype.kind}8"
            written = ["array", kind, value.shape, self(value.astype(kind).tobytes())]
        else:
            written = self._instance(value, [getattr(value, field.name) for field in fields(value)])
        self._places[id(value)] = len(self._places)
        return written


class Reader:
    def __init__(self, names: Sequence[str], operators: Mapping[str, Operator]) -> None:
        """`names` are the inputs, which may be derived ones, and `operators` the functions with their limits."""
        self._names = {name: name for name in names}
        self._operators = operators
        self._shared = list[object]()

    def __call__(self, entry: Any) -> Any:
        if not isinstance(entry, list):
            return entry
        match entry:
            case ["function", name]:
                return self._operators.get(name) or operator_node(find_function(name), None)
            case ["number", number, is_fixed]:
                return Constant(number, is_fixed)
            case ["input", position, name, weight]:
                return Variable(Column(position, self._names.get(name) or str(name), name), weight)
            case ["by level", position, column, numbers]:
                name = PerLevel(column, dict(numbers))
                return Variable(Column(position, name, name))
            case ["bytes", text]:
                return base64.b64decode(text)
            case ["noise", noise]:
                return likelihood_from_json(noise)
            case ["again", place]:
                return self._shared[place]
            case ["dict", *pairs]:
                return {self(key): self(value) for key, value in pairs}
            case ["list" | "tuple" as kind, *parts]:
                return (list if kind == "list" else tuple)(map(self, parts))
            case ["array", "<f8" | "<i8" as kind, shape, content]:
                value = np.frombuffer(self(content), kind).reshape(shape).copy()
            case _:
                value = _CLASSES[entry[0]](*map(self, entry[1:]))
        if isinstance(value, np.ndarray) or is_dataclass(value):
            self._shared.append(value)
        return value
