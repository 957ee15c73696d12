"""Checks the paths that a command is to write."""

import os
from pathlib import Path


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Before the work, so that no result is lost to a mistyped path."""
    taken = [Path(path).resolve() for path in inputs]
    for output in filter(None, outputs):
        path = Path(output).resolve()
        if path in taken:
            raise ValueError(f"Writing {output} would overwrite an input or another output.")
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"Cannot write {output}: it is a folder, or its folder is missing or read-only.")
        taken.append(path)
