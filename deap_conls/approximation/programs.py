"""A graph's values, derivatives and rounding errors on many points."""

from functools import lru_cache

import numpy as np

from ..rewriting.horner import as_computed, is_multiplied_out
from ..runtime.work import charge
from ..trees.conditions import IF_ELSE, RELATIONS
from ..trees.graphs import Graph, Step, step, steps_of
from ..trees.nodes import Column

Values = list[np.ndarray]
# In units of the last place. Arithmetic is correctly rounded, and math libraries keep within about two units.
_ULPS = dict.fromkeys("add sub mul div sqrt".split(), 0.5) | dict.fromkeys(
    "neg abs min max if_else".split(), 0.0
)
_ULPS_OF_A_CALL = 2.0


class Program:
    """The steps in order, each reading and writing numbered registers.

    Attributes
    ----------
    numbers
        Those that can be fitted: all but the places of jumps, and the exponents that code multiplies out.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.steps = graph, steps_of(graph)
        self._registers: dict[Graph, int] = {own: place for place, own in enumerate(self.steps)}
        self._start = [0.0] * len(self.steps)
        self._fitted: list[int] = []
        self._reads = [
            [self._register(part, _is_structural(own, k)) for k, part in enumerate(own.arguments)]
            for own in self.steps
        ]
        self._result = self._register(graph, False)
        self._inputs = {
            place: part.position for part, place in self._registers.items() if isinstance(part, Column)
        }
        self.numbers = np.array([self._start[place] for place in self._fitted])

    def _register(self, part: Graph, is_structural: bool) -> int:
        """Each number has one of its own, also where another has the same value."""
        if isinstance(part, float) or part not in self._registers:
            self._start.append(part if isinstance(part, float) else 0.0)
            if not isinstance(part, float):
                self._registers[part] = len(self._start) - 1
            elif not is_structural:
                self._fitted.append(len(self._start) - 1)
            return len(self._start) - 1
        return self._registers[part]

    def _filled(self, numbers: np.ndarray) -> np.ndarray:
        registers = np.array(self._start)
        registers[self._fitted] = numbers
        return registers

    def with_numbers(self, numbers: np.ndarray) -> Graph:
        parts: list[Graph] = self._filled(numbers).tolist()
        for part, place in self._registers.items():
            parts[place] = part
        for place, (own, reads) in enumerate(zip(self.steps, self._reads, strict=True)):
            parts[place] = step(own.function, *(parts[read] for read in reads))
        return parts[self._result]

    def run(self, numbers: np.ndarray, X: np.ndarray) -> Values:
        """Every register's values."""
        charge(1e-5 + len(self.steps) * (2e-6 + 3e-9 * len(X)))
        values = list(self._filled(numbers))
        for place, position in self._inputs.items():
            values[place] = X[:, position]
        for place, (own, reads) in enumerate(zip(self.steps, self._reads, strict=True)):
            values[place] = own.function.on_floats(*[values[read] for read in reads])
        return values

    def result(self, values: Values) -> np.ndarray:
        return values[self._result]

    def adjoints(self, values: Values, seed: np.ndarray) -> Values:
        """`seed` times the result's derivative by each register. It may be NaN where a value does not matter."""
        charge(1e-5 + len(self.steps) * (8e-6 + 8e-9 * len(seed)))
        adjoints = [np.zeros(())] * len(values)
        adjoints[self._result] = seed
        for place in reversed(range(len(self.steps))):
            reads, function = self._reads[place], self.steps[place].function
            arguments = [values[read] for read in reads]
            for read, slope in zip(reads, function.slopes, strict=True):
                if read not in self._inputs:
                    adjoints[read] = adjoints[read] + adjoints[place] * slope(*arguments)
        return adjoints

    def jacobian(self, values: Values, scales: np.ndarray) -> np.ndarray:
        adjoints = self.adjoints(values, scales)
        columns = np.array([adjoints[place] for place in self._fitted]).reshape(-1, len(scales))
        return np.where(np.isfinite(columns), columns, 0.0).T

    def rounding(self, values: Values, rows: int, dtype: str) -> np.ndarray:
        """To first order, the most by which all roundings together can move the result."""
        limits, adjoints = np.finfo(dtype), self.adjoints(values, np.ones(rows))
        total = np.zeros(rows)
        for place, (value, adjoint) in enumerate(zip(values, adjoints, strict=True)):
            if place < len(self.steps):
                own, size = self.steps[place], np.abs(value)
                ulps = 0.0 if own.function in RELATIONS else _ULPS.get(own.name, _ULPS_OF_A_CALL)
                error = np.where(size < limits.tiny, size, ulps * float(limits.eps) * size)
            elif place not in self._inputs:
                error = np.abs(value - value.astype(dtype))
            else:
                continue
            if error.any():
                total += np.fmax(np.abs(adjoint) * error, 0.0)  # which drops a NaN
        return total


def _is_structural(own: Step, slot: int) -> bool:
    argument = own.arguments[slot]
    is_exponent = (
        own.name == "pow" and slot == 1 and isinstance(argument, float) and is_multiplied_out(argument)
    )
    return is_exponent or own.function in RELATIONS or (own.function is IF_ELSE.function and slot == 0)


def values_of(graph: Graph, X: np.ndarray) -> np.ndarray:
    program = Program(graph)
    return np.broadcast_to(program.result(program.run(program.numbers, X)), len(X))


@lru_cache(maxsize=256)
def exported_program(graph: Graph) -> Program:
    return Program(as_computed(graph))


def values_and_rounding(graph: Graph, X: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """What the exported code would give in exact arithmetic, and how far that of `dtype` can be from it."""
    program = exported_program(graph)
    values = program.run(program.numbers, X)
    return np.broadcast_to(program.result(values), len(X)), program.rounding(values, len(X), dtype)
