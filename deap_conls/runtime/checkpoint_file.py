"""A checkpoint on disk: what run it belongs to, and its state in sections."""

import hashlib
import os
import warnings
from collections.abc import Collection
from typing import NamedTuple

from .storage import Json, PathLike, check_writable, damaged, read_document, to_json, write_document

FORMAT, VERSION = "checkpoint", 3


def _checksum(run: Json, sections: list[Json]) -> str:
    return hashlib.sha256(to_json([run, sections]).encode()).hexdigest()


class CheckpointFile:
    """Opening it checks the file, if there is one, against the `identity` of the present run.

    Attributes
    ----------
    recorded
        The identity in the file. Version 1 recorded less of it, and is checked on that much.
    """

    def __init__(self, path: PathLike, identity: Json, unsure: Collection[str] = ()) -> None:
        """`unsure` names what versions 1 and 2 may have recorded otherwise for the same run."""
        self.path, self.identity, self._unsure = os.fspath(path), identity, unsure
        self.recorded: Json = {}
        self.sections: list[Json] = []
        self._has_warned = False
        check_writable(path)
        if os.path.exists(path):
            self._read(self.path)
        # Version 1 kept the estimator's second evolution in a file of its own.
        if self.recorded.get("from_version") == 1 and self._version == 1 and os.path.exists(f"{self.path}.2"):
            self._read(f"{self.path}.2")

    def _read(self, path: str) -> None:
        document = read_document(path, FORMAT, VERSION)
        self._version = document["version"]
        with damaged(path):
            if self._version == 1:
                self.recorded = document["run"] | {"from_version": 1}
                self.sections.append(
                    {k: v for k, v in document.items() if k not in ("format", "version", "run")}
                )
            elif document["checksum"] == _checksum(document["run"], document["sections"]):
                self.recorded, self.sections = document["run"], document["sections"]
            else:
                raise ValueError("its content was changed after it was written")
        differing = [
            name
            for name, value in self.recorded.items()
            if name in self.identity
            and to_json(value, sort_keys=True) != to_json(self.identity[name], sort_keys=True)
        ]
        if differing and self._version < 3 and all(name in self._unsure for name in differing):
            warnings.warn(
                f"The checkpoint {path!r} is from an earlier release, and cannot show that it has the same "
                f"{' and '.join(differing)}. Its formulas are fitted anew.",
                stacklevel=2,
            )
        elif differing:
            differences = " and ".join(map(self._difference, differing))
            raise ValueError(
                f"The checkpoint {path!r} is from a run with {differences}. "
                "Resume it with the same, or name a new file."
            )

    def _difference(self, name: str) -> str:
        if name == "data":
            return "other data"
        return f"other {name} ({to_json(self.recorded[name])}, and now {to_json(self.identity[name])})"

    def save(self, index: int, content: Json) -> None:
        sections = [*self.sections, *[{}] * (index + 1 - len(self.sections))]
        sections[index] = content
        self.replace_sections(sections)

    def replace_sections(self, sections: list[Json]) -> None:
        """A file that cannot be written costs one warning, and is tried again at the next save."""
        run = self.recorded | self.identity
        try:
            write_document(
                self.path,
                FORMAT,
                VERSION,
                {"run": run, "checksum": _checksum(run, sections), "sections": sections},
            )
        except OSError as error:
            if not self._has_warned:
                warnings.warn(
                    f"The checkpoint could not be written ({error}); the search goes on.", stacklevel=2
                )
            self._has_warned = True
        self.sections = sections


class Section(NamedTuple):
    """One evolution's place in a file. The `notes` are stored beside its state."""

    file: CheckpointFile
    position: int
    notes: Json

    def load(self) -> Json:
        return self.file.sections[self.position] if self.position < len(self.file.sections) else {}

    def save(self, state: Json) -> None:
        self.file.save(self.position, self.notes | state)
