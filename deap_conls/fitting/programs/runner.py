"""Runs the individuals of a user's primitive sets, and tells the user what went wrong."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...trees.nodes import PrimitiveSet, Tree
from ...trees.stock import PrimitiveSets, Translator, how_to_declare, sets_of
from .primitives import PrimitiveFailed
from .probing import is_for_columns
from .program import Program, Vocabulary

# An evaluator sees one tree at a time, so "every tree" has to mean the first so many. Most random trees may
# leave a logarithm's domain by chance, so it takes more of them unless the primitive has never given a number.
_FAILURES_OF_A_BROKEN_PRIMITIVE = 30
_FAILURES_OF_ANY_PRIMITIVE = 200
Fitness = tuple[float, ...]


class Runner:
    def __init__(self, psets: Sequence[PrimitiveSet], translator: Translator) -> None:
        translators = [translator, *translator.adfs.values()]
        self._vocabularies = [
            Vocabulary(pset, own, list(translator.adfs)) for pset, own in zip(psets, translators, strict=True)
        ]
        primitives = [one for vocabulary in self._vocabularies for one in vocabulary.primitives.values()]
        self._broken = {one.name for one in primitives if one.behaviour.never_works}
        self._on_columns = is_for_columns([one.behaviour for one in primitives])
        self._has_succeeded = False
        self._failures = Counter[str]()
        self._problems: dict[str, str] = {}
        self._process = os.getpid()

    def program(self, individual: Tree, X: np.ndarray) -> Program:
        return Program(individual, self._vocabularies, X, self._on_columns)

    def values(self, program: Program, numbers: Sequence[float]) -> np.ndarray | None:
        """None if the program has no finite value on some row."""
        try:
            values = program.values(numbers)
        except PrimitiveFailed as failure:
            self._problems[failure.name] = str(failure)
            if not self._has_succeeded:
                self._failures[failure.name] += 1
                is_broken = failure.name in self._broken
                self.refuse_if_all_failed(
                    _FAILURES_OF_A_BROKEN_PRIMITIVE if is_broken else _FAILURES_OF_ANY_PRIMITIVE
                )
            values = None
        self._has_succeeded |= values is not None
        # Until a tree succeeds, a broken primitive is headed for an error.
        if self._has_succeeded and self._broken:
            self._report_broken_primitives()
        return values

    def _report_broken_primitives(self) -> None:
        for name in sorted(self._broken & self._problems.keys()):
            self._broken.discard(name)
            warnings.warn(
                f"Trees with {name!r} get the worst fitness, and it gave no number for any of our test "
                f"arguments either: {self._problems[name]}.",
                stacklevel=2,
            )

    def refuse_if_all_failed(self, at_least: int = 1) -> None:
        if not self._has_succeeded and self._failures.total() >= at_least:
            ((name, count),) = self._failures.most_common(1)
            raise ValueError(
                f"All {self._failures.total()} trees so far have failed. In {count} of them, {self._problems[name]}."
            )

    def fitness_to_return(self, fitted: Fitness, unfitted: Fitness) -> Fitness:
        if os.getpid() == self._process or fitted == unfitted:
            return fitted
        fitness = _FitnessInAWorker(fitted)
        fitness.unfitted = unfitted
        return fitness


def check_reading(individual: Tree, psets: PrimitiveSets, translator: Translator, X: np.ndarray) -> None:
    """Raises ValueError if on these rows the tree's formula would not compute what its primitives do."""
    if translator.ours:
        return
    runner = Runner(sets_of(psets), translator)
    program = runner.program(individual, X)
    with np.errstate(all="ignore"):
        misread = [] if runner.values(program, program.numbers) is None else program.misread_primitives()
    for primitive in misread:
        assert primitive.function is not None
        raise ValueError(
            f"The primitive {primitive.name!r} was taken for {primitive.function!r}, but has other values on these "
            f"rows. For a formula, {how_to_declare(primitive.name, primitive.function.arity)}"
        )


class _FitnessInAWorker(tuple[float, ...]):
    """If a pool sends this back alone, the fitted tree stays behind, and the caller's tree is the unfitted one."""

    unfitted: Fitness

    def __reduce__(self) -> tuple[type, tuple[Fitness]]:
        warnings.warn(
            "A process pool fits copies of the trees, so the constants are lost, and each tree gets the fitness "
            'that it has without them. To keep them: toolbox.register("map", deap_conls.keep_constants(pool.map))',
            stacklevel=1,
        )
        return tuple, (self.unfitted,)
