"""An object in a temporary folder, from which other processes map its large arrays without copying them."""

import mmap
import pickle
import tempfile
from itertools import count, takewhile
from pathlib import Path

import cloudpickle
from joblib.externals.loky.backend import resource_tracker

_LEAST_MAPPED_BYTES = 1 << 18
_OBJECT, _COUNTER = "object", "counter"


def _mapped(path: Path, access: int) -> mmap.mmap:
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0, access=access)


class SharedFolder:
    """Only its owner can read it. It also holds one `counter`, whose changes all processes see."""

    def __init__(self, shared: object) -> None:
        arrays = list[memoryview]()

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if is_large := buffer.raw().nbytes >= _LEAST_MAPPED_BYTES:
                arrays.append(buffer.raw())
            return not is_large

        pickled = cloudpickle.dumps(shared, protocol=5, buffer_callback=stays_in_pickle)
        self._folder = tempfile.TemporaryDirectory(prefix="deap_conls-", ignore_cleanup_errors=True)
        self.path = Path(self._folder.name)
        # The tracker is a process of its own, which removes the folder if this one is killed.
        resource_tracker.register(self._folder.name, "folder")
        try:
            for name, content in ((_OBJECT, pickled), (_COUNTER, bytes(8)), *enumerate(arrays)):
                (self.path / str(name)).write_bytes(content)
            self.counter = counter_in(self.path)
        except OSError:
            self.remove()
            raise

    def remove(self) -> None:
        self._folder.cleanup()
        # Windows keeps a file that is still mapped, and then the tracker removes it in the end.
        if not self.path.exists():
            resource_tracker.unregister(self._folder.name, "folder")


def counter_in(folder: Path) -> memoryview:
    return memoryview(_mapped(folder / _COUNTER, mmap.ACCESS_WRITE)).cast("q")


def object_in(folder: Path) -> object:
    """Its arrays are copied on write, since the kernels take no read-only ones."""
    paths = takewhile(Path.exists, (folder / str(place) for place in count()))
    arrays = [_mapped(path, mmap.ACCESS_COPY) for path in paths]
    return pickle.loads((folder / _OBJECT).read_bytes(), buffers=arrays)
