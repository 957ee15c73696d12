"""Compiles exported C and Fortran, and calls it."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

COMMANDS = {
    "c": ["cc", "-std=c99", "-pedantic-errors", "m.c", "-lm"],
    "fortran": ["gfortran", "-std=f2008", "m.f90"],
}
LANGUAGES = [
    pytest.param(name, marks=pytest.mark.skipif(not shutil.which(command[0]), reason=f"needs {command[0]}"))
    for name, command in COMMANDS.items()
]


def compiled(language, models, dtype="float64"):
    """For each model, a function of its columns by name that runs its exported code."""
    sources = [getattr(model, f"to_{language}")(f"f{i}", dtype) for i, model in enumerate(models)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.c" if language == "c" else "m.f90").write_text("\n".join(sources))
        subprocess.run([*COMMANDS[language], "-shared", "-fPIC", "-o", "m.so"], cwd=folder, check=True)
        library = ctypes.CDLL(str(Path(folder, "m.so")))
    real = ctypes.c_float if dtype == "float32" else ctypes.c_double

    def caller(model, function):
        function.restype = real

        def call(*cells):
            texts = [cell.encode() for cell in cells if isinstance(cell, str)]
            number = real if language == "c" else lambda cell: ctypes.byref(real(cell))
            # Fortran takes the lengths of its texts after all other arguments.
            lengths = [ctypes.c_size_t(len(text)) for text in texts if language == "fortran"]
            return function(*(c.encode() if isinstance(c, str) else number(c) for c in cells), *lengths)

        return lambda X: np.array(
            [call(*row) for row in zip(*(X[v] for v in model.variables), strict=True)] or call()
        )

    return [
        caller(model, getattr(library, f"f{i}" if language == "c" else f"f{i}_"))
        for i, model in enumerate(models)
    ]
