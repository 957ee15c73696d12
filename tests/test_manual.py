"""Runs the notebooks, and the examples in the README and docs."""

import re
import runpy

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

import deap_conls as dc

EXAMPLES = runpy.run_path(str(ROOT / "docs" / "examples.py"))
NUMBER = r"(?<![A-Za-z])\d+\.?\d*(?:e[-+]?\d+)?"


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_draws(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:  # on small budgets
        cell.source = re.sub(
            r"(max_evaluations=)([\d_]+)", lambda m: f"{m[1]}{min(int(m[2]), 3000)}", cell.source
        )
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": path.parent}}).execute()
    assert any(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", EXAMPLES["PAGES"], ids=lambda page: page.stem)
def test_examples_print_what_the_page_shows(page):
    """The last digits may differ on another processor."""
    for example, printed in zip(
        EXAMPLES["EXAMPLE"].finditer(page.read_text()), EXAMPLES["printed_by"](page), strict=True
    ):
        if example[3] is not None:
            assert re.sub(NUMBER, "#", printed).split() == re.sub(NUMBER, "#", example[3]).split()
            numbers, shown = (list(map(float, re.findall(NUMBER, text))) for text in (printed, example[3]))
            assert numbers == pytest.approx(shown, rel=0.03)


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
