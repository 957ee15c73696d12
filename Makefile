PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(wildcard deap_conls/engine/*.py deap_conls/engine/*/*.py) deap_conls/trees/encoding.py

.PHONY: demo test lint

demo: $(VENV)/installed $(VENV)/compiled
	$(BIN)/deap-conls fit data/heat_transfer.csv --target Nu --max-evaluations 50000

test: $(VENV)/installed-test $(VENV)/compiled
	$(BIN)/pytest -n auto

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/installed-test: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[test]'
	touch $@ $(VENV)/installed

# Numba's cache does not notice a change in a file that a kernel only calls into.
$(VENV)/compiled: $(KERNELS) | $(BIN)/python
	find deap_conls -name '*.nb[ic]' -delete
	touch $@
