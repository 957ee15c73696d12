"""Checks the paths that a command is to write."""

from pathlib import Path

from ..runtime.storage import check_writable


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Before the work, so that no result is lost to a mistyped path."""
    taken = [Path(path).resolve() for path in inputs]
    for output in filter(None, outputs):
        path = Path(output).resolve()
        if path in taken:
            raise ValueError(f"Writing {output} would overwrite an input or another output.")
        check_writable(output)
        if path.is_file() or not path.exists():
            taken.append(path)
