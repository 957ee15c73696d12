"""Sends a user's algorithm to another process, with the global state that a DEAP script relies on."""

import io
import pickle
import random
from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

import cloudpickle
import numpy as np
from deap import creator

P = ParamSpec("P")
T = TypeVar("T")
# Their methods are the functions of `random` and `numpy.random`, as in `partial(random.uniform, -1, 1)`.
_GLOBAL_GENERATORS = (random._inst, np.random.mtrand._rand)


def _global_generator(index: int) -> object:
    return _GLOBAL_GENERATORS[index]


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: object) -> object:
        """A global generator stands for the other process's own. No seed would reach a copy."""
        for index, generator in enumerate(_GLOBAL_GENERATORS):
            if obj is generator:
                return _global_generator, (index,)
        return super().reducer_override(obj)


def _arrive(packed: bytes) -> Callable[..., object]:
    function, classes = pickle.loads(packed)
    vars(creator).update(classes)
    return function


class Portable(Generic[P, T]):
    """Calls the function. In another process it finds the classes of `creator`, and draws as it would here."""

    def __init__(self, function: Callable[P, T]) -> None:
        self.function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        classes = {
            name: made for name, made in vars(creator).items() if isinstance(made, creator.MetaCreator)
        }
        _Pickler(file := io.BytesIO()).dump((self.function, classes))
        return _arrive, (file.getvalue(),)
