"""Runs the notebooks, and the examples in the README and docs."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

import deap_conls as dc

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if re.search("```(python|console)", page.read_text())
]


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_draws(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = NotebookClient(
        nbformat.read(path, 4), timeout=400, resources={"metadata": {"path": path.parent}}
    ).execute()
    assert any(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    text = page.read_text()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    scripts = [[sys.executable, "-c", "\n".join(re.findall(r"(?s)```python\n(.*?)```", text))]]
    scripts += [
        ["sh", "-ec", "\n".join(re.findall(r"(?m)^\$ (.*)", block))]
        for block in re.findall(r"(?s)```console\n(.*?)```", text)
    ]
    for script in scripts:
        result = subprocess.run(script, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


def test_the_api_page_has_todays_signatures():
    reference = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]
    assert (ROOT / "docs" / "api.md").read_text().endswith(reference())


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    names = [
        *dc.__all__,
        *dc.complexity.__all__,
        *dc.plots.__all__,
        *(n for c in (dc.Model, dc.Front, dc.Ensemble, dc.ClassFormulas) for n in vars(c) if n[0] != "_"),
    ]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []
