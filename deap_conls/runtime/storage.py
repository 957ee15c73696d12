"""Versioned JSON documents, written atomically."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

MAX_BYTES = 1 << 30
PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, text: str) -> None:
    """Whatever happens, the file holds either its old content or the new."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)!r}: its folder does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"Cannot store a {type(value).__name__} as JSON; the earlier file, if any, is unchanged.")


def write_document(
    path: PathLike, kind: str, version: int, content: dict[str, Any], indent: int | None = None
) -> None:
    document = {"format": f"deap_conls.{kind}", "version": version, **content}
    write_atomically(path, json.dumps(document, default=_plain, indent=indent) + "\n")


@contextmanager
def damaged(path: PathLike) -> Iterator[None]:
    """Whatever goes wrong while a file's content is taken apart is the file's fault."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{os.fspath(path)!r} is damaged, or is not a deap_conls file: {cause}") from error


def read_any_document(path: PathLike) -> tuple[str, dict[str, Any]]:
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"{os.fspath(path)!r} is larger than the limit of {MAX_BYTES >> 20} MB.")
    with damaged(path):
        document = json.loads(Path(path).read_bytes())
        if type(document["version"]) is not int or document["version"] < 1:
            raise ValueError(f"{document['version']!r} is not a version")
        return document["format"].removeprefix("deap_conls."), document


def read_document(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    found, document = read_any_document(path)
    if found != kind:
        raise ValueError(f"{os.fspath(path)!r} holds a {found}, not a {kind}.")
    if document["version"] > version:
        raise ValueError(
            f"{os.fspath(path)!r} has format version {document['version']}, from a newer release; "
            f"this one reads up to version {version}. Upgrade deap_conls."
        )
    return document
