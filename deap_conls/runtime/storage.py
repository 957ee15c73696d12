"""Versioned JSON documents, written atomically."""

import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

MAX_BYTES = 1 << 30
_STDOUT, _STDERR = 1, 2
# What a document holds is known only once it has been checked.
Json = dict[str, Any]
PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """For use before the work, so that no result is lost to a mistyped path."""
    target = Path(path)
    name = os.fspath(path)
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {name!r}: it is a folder.")
    # The mode is looked at as well, because the superuser may write anything.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(f"Cannot write {name!r}: it is read-only.")
    if _is_stream(target) or _open_descriptor(target) is not None:
        return
    folder = target.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(f"Cannot write {name!r}: its folder does not exist.")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {name!r}: its folder is read-only.")


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _open_descriptor(path: Path) -> int | None:
    """The descriptor through which this process already writes to the path, as it does to /dev/stdout."""
    named = [int(path.name)] if path.name.isdecimal() and path.parent.name == "fd" else []
    for descriptor in (*named, _STDOUT, _STDERR):
        with suppress(OSError):
            if path.is_file() and os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def write_atomically(path: PathLike, text: str) -> None:
    """Whatever happens, a file holds either its old content or the new, and keeps its mode.

    A pipe or a device has no content to keep, and is simply written to. So is a file that the shell
    has opened for this process, since replacing it would erase what `>>` was meant to keep.
    """
    check_writable(path)
    descriptor = _open_descriptor(Path(path))
    if descriptor is not None or _is_stream(Path(path)):
        sys.stdout.flush()
        stream = path if descriptor is None else os.dup(descriptor)
        with open(stream, "w", encoding="utf-8", newline="") as file:
            file.write(text)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "w", encoding="utf-8", newline="") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"Cannot store a {type(value).__name__} as JSON; the earlier file, if any, is unchanged.")


def to_json(value: object, indent: int | None = None, sort_keys: bool = False) -> str:
    return json.dumps(value, default=_plain, indent=indent, sort_keys=sort_keys)


def write_document(path: PathLike, kind: str, version: int, content: Json, indent: int | None = None) -> None:
    document = {"format": f"deap_conls.{kind}", "version": version, **content}
    write_atomically(path, to_json(document, indent) + "\n")


@contextmanager
def damaged(path: PathLike) -> Iterator[None]:
    """Whatever goes wrong while a file's content is taken apart is the file's fault."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{os.fspath(path)!r} is damaged, or is not a deap_conls file: {cause}") from error


def read_any_document(path: PathLike) -> tuple[str, Json]:
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"{os.fspath(path)!r} is larger than the limit of {MAX_BYTES >> 20} MB.")
    with damaged(path):
        document = json.loads(Path(path).read_bytes())
        if type(document["version"]) is not int or document["version"] < 1:
            raise ValueError(f"{document['version']!r} is not a version")
        return document["format"].removeprefix("deap_conls."), document


def read_document(path: PathLike, kind: str, version: int) -> Json:
    found, document = read_any_document(path)
    if found != kind:
        raise ValueError(f"{os.fspath(path)!r} holds a {found}, not a {kind}.")
    if document["version"] > version:
        raise ValueError(
            f"{os.fspath(path)!r} has format version {document['version']}, from a newer release; "
            f"this one reads up to version {version}. Upgrade deap_conls."
        )
    return document
