"""A checkpoint on disk: which run it belongs to, and that run's state."""

import hashlib
import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

from .storage import Json, PathLike, check_writable, damaged, read_document, to_json, write_document

FORMAT, VERSION = "checkpoint", 4
SAVING_INTERVAL = 5.0  # seconds


class EarlierCheckpoint(NamedTuple):
    """The content of a file of versions 1 to 3, which could hold the states of several evolutions."""

    path: str
    version: int
    run: Json
    sections: list[Json]


# Gives the run and the state as the present version has them.
Migration = Callable[[EarlierCheckpoint], tuple[Json, Json]]


def _first_section(earlier: EarlierCheckpoint) -> tuple[Json, Json]:
    return earlier.run, earlier.sections[0]


class CheckpointFile:
    """Opening it checks the file, if there is one, against the `identity` of the present run.

    A file is checked on the entries that it recorded, which are fewer in earlier versions.

    Attributes
    ----------
    state
        What the file held when it was opened; empty for a new file.
    """

    def __init__(self, path: PathLike, identity: Json, migrate: Migration = _first_section) -> None:
        self.path = os.fspath(path)
        self.identity = identity
        self.state: Json = {}
        self._has_warned = False
        check_writable(path)
        if os.path.exists(path):
            run, self.state = _read(self.path, migrate)
            self._refuse_another(run)

    def _refuse_another(self, run: Json) -> None:
        differences = [
            "other data"
            if name == "data"
            else f"other {name} ({to_json(run[name])}, and now {to_json(value)})"
            for name, value in self.identity.items()
            if name in run and to_json(run[name], sort_keys=True) != to_json(value, sort_keys=True)
        ]
        if differences:
            raise ValueError(
                f"The checkpoint {self.path!r} is from a run with {' and '.join(differences)}. "
                "Resume it with the same, or name a new file."
            )

    def save(self, state: Json) -> None:
        """A file that cannot be written costs one warning, and is tried again at the next save."""
        content = {"run": self.identity, "checksum": _checksum(self.identity, state), "state": state}
        try:
            write_document(self.path, FORMAT, VERSION, content)
        except OSError as error:
            if not self._has_warned:
                warnings.warn(
                    f"The checkpoint could not be written ({error}); the search goes on.", stacklevel=2
                )
            self._has_warned = True


def _checksum(run: Json, state: Json | list[Json]) -> str:
    return hashlib.sha256(to_json([run, state]).encode()).hexdigest()


def _read(path: str, migrate: Migration) -> tuple[Json, Json]:
    document = read_document(path, FORMAT, VERSION)
    version = document["version"]
    if version == 1:
        # It has no checksum, and an estimator kept its second evolution in a file of its own.
        content = [document]
        if os.path.exists(f"{path}.2"):
            content.append(read_document(f"{path}.2", FORMAT, 1))
    with damaged(path):
        run = dict(document["run"])
        if version > 1:
            content = document["state" if version == VERSION else "sections"]
            if document["checksum"] != _checksum(run, content):
                raise ValueError("its content was changed after it was written")
        if version == VERSION:
            return run, document["state"]
        return migrate(EarlierCheckpoint(path, version, run, content))
