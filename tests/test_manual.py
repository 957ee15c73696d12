"""Runs the notebooks, and the examples in the README and docs."""

import inspect
import os
import pkgutil
import re
import runpy
import typing

import nbformat
import pytest
from helpers import ROOT
from jupyter_client import KernelManager
from nbclient import NotebookClient

import deap_conls as dc

EXAMPLES = runpy.run_path(str(ROOT / "docs" / "examples.py"))
NUMBER = r"(?<![A-Za-z])\d+\.?\d*(?:e[-+]?\d+)?"


@pytest.fixture(scope="module")
def kernel():
    """One for all notebooks, since it takes seconds to import the package."""
    manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    manager.start_kernel(cwd=ROOT / "notebooks", env=environment)
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_draws(path, kernel):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:  # on small budgets
        cell.source = re.sub(
            r"(max_evaluations=)([\d_]+)", lambda m: f"{m[1]}{min(int(m[2]), 1000)}", cell.source
        )
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, kernel, timeout=400)
    client.execute()
    client.kc.stop_channels()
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


def test_the_site_offers_every_table_that_an_example_reads():
    texts = [path.read_text() for path in (*EXAMPLES["PAGES"], *ROOT.glob("notebooks/*.ipynb"))]
    tables = set(re.findall(r"data/\w+\.csv", "".join(texts)))
    first_page = (ROOT / "docs" / "index.md").read_text()
    assert "data/enzyme.csv" in tables
    assert [table for table in tables if f"](../{table})" not in first_page] == []


def public_names():
    for name in dc.__all__:
        member = getattr(dc, name)
        yield from (f"{name}.{inner}" for inner in member.__all__) if inspect.ismodule(member) else [name]


def names_in_the_reference():
    return re.findall(r"(?m)^   ~?([\w.]+)$", (ROOT / "docs" / "api.md").read_text())


def test_the_reference_lists_every_public_name():
    assert set(public_names()) - set(names_in_the_reference()) == set()


def test_the_reference_lists_every_class_that_a_public_function_returns():
    listed = [pkgutil.resolve_name(f"deap_conls.{name}") for name in names_in_the_reference()]
    returned = [function.__annotations__.get("return") for function in filter(inspect.isfunction, listed)]
    classes = {typing.get_origin(annotation) or annotation for annotation in returned}
    ours = [c for c in classes if inspect.isclass(c) and c.__module__.startswith("deap_conls")]
    assert dc.Front in ours
    # Users only pass these on, or use them as DEAP's own.
    assert {c.__name__ for c in ours if c not in listed} == {"Function", "WeightedPrimitiveSet"}
