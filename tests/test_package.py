"""The package's layers, types and cache."""

import ast
import os
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

from helpers import python

import deap_conls as dc

PACKAGE = Path(dc.__file__).parent
LAYERS = [
    ("cli",),
    ("estimators", "thesis"),
    ("dynamics", "approximation"),
    ("search",),
    ("evolution",),
    ("analysis", "plotting"),
    ("results",),
    ("inference",),
    ("rewriting", "knowledge"),
    ("operators", "complexity"),
    ("fitting",),
    ("engine",),
    ("trees",),
    ("data",),
    ("runtime",),
]


def imports():
    """Each module's own imports, those inside functions too."""
    graph = {}
    for path in PACKAGE.rglob("*.py"):
        module = path.relative_to(PACKAGE).with_suffix("").parts
        graph[module] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = (*module[: len(module) - node.level], *(node.module or "").split("."))
                base = tuple(filter(None, base))
                graph[module] |= {base, *((*base, alias.name) for alias in node.names)}
    return {module: needed & graph.keys() for module, needed in graph.items()}


def test_imports_point_down_the_layers_and_form_no_circle():
    graph, depth = imports(), {folder: i for i, layer in enumerate(LAYERS) for folder in layer}
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 100
    upward = [
        (a, b) for a, needed in graph.items() for b in needed if depth.get(a[0], -1) > depth.get(b[0], 99)
    ]
    assert upward == []


def test_public_names_have_types(tmp_path):
    (tmp_path / "use.py").write_text("import deap_conls as dc\nreveal_type(dc.genPTC2)\ndc.Nonsense\n")
    # Only the stub and what it names directly are needed, which keeps this quick.
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--no-site-packages",
        "--ignore-missing-imports",
        "use.py",
    ]
    shutil.copytree(PACKAGE, tmp_path / "deap_conls", ignore=shutil.ignore_patterns("__pycache__"))
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "max_length: " in output and 'has no attribute "Nonsense"' in output


def copy_of_package(folder):
    shutil.copytree(PACKAGE, folder / "deap_conls", ignore=shutil.ignore_patterns("__pycache__"))
    return os.environ | {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": ""}


USE_A_KERNEL = """
import numpy as np
from deap_conls.engine.dominance import pareto_ranks
from deap_conls.engine.machine.compilation import load_kernels
print("compiled" if load_kernels() else "cached", pareto_ranks(np.array([[1.0], [2.0]]), True))
"""


def test_a_change_anywhere_in_the_engine_discards_cached_kernels(tmp_path):
    environment = copy_of_package(tmp_path)
    assert [python(USE_A_KERNEL, cwd=tmp_path, env=environment) for _ in range(2)] == [
        "compiled [1 0]\n",
        "cached [1 0]\n",
    ]
    with open(tmp_path / "deap_conls/engine/machine/elementary.py", "a") as source:
        source.write("# changed\n")
    assert python(USE_A_KERNEL, cwd=tmp_path, env=environment) == "compiled [1 0]\n"


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    environment = copy_of_package(tmp_path) | {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    # A file in the folder's place stops the superuser too.
    for folder in {path.parent for path in tmp_path.rglob("*.py")}:
        (folder / "__pycache__").touch()
    assert (
        python(USE_A_KERNEL + "import deap_conls as dc; dc.Model.parse('x')", cwd=tmp_path, env=environment)
        == "compiled [1 0]\n"
    )
