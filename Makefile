PYTHON ?= python3
VENV ?= .venv
TESTS ?= tests
BIN := $(VENV)/bin

.PHONY: demo test lint docs oldest

demo: $(VENV)/installed
	$(BIN)/deap-conls fit data/heat_transfer.csv --target Nu --max-evaluations 50000

# The kernels are compiled first, or each of pytest's processes would do so. Those fill the cores, so BLAS gets one thread.
test: $(VENV)/installed-test
	$(BIN)/python -m deap_conls.engine.precompile 1
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Builds the manual into build/site, with the source archive that its first page offers. Any warning is an error.
docs: $(VENV)/installed-docs
	rm -rf build/site build/source docs/reference
	$(BIN)/python -m build --quiet --quiet --sdist --no-isolation --outdir build/source .
	mv build/source/*.tar.gz build/source/deap_conls.tar.gz
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/site
	@echo "Open build/site/index.html"

# Builds the wheel from the sdist, installs it with the oldest dependencies that setup.cfg allows,
# and runs the demo and the sdist's tests outside the checkout.
oldest: | $(BIN)/python
	$(BIN)/pip install --quiet build
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/python -m build --outdir $$scratch/dist . > $$scratch/build.log; \
	sed -n 's/^\(.* = \| *\)\([a-z][a-z0-9-]*\)\(\[[a-z]*\]\)\?>=\([0-9.]*\)$$/\2==\4/p' setup.cfg > $$scratch/oldest.txt; \
	$(PYTHON) -m venv $$scratch/venv; cd $$scratch; \
	venv/bin/pip install --quiet --constraint oldest.txt "$$(ls dist/*.whl)[test]"; \
	mkdir source; tar -xzf dist/*.tar.gz -C source --strip-components 1; rm -r source/deap_conls source/*.egg-info; cd source; \
	../venv/bin/deap-conls fit data/heat_transfer.csv --target Nu --max-evaluations 5000 --quiet; \
	../venv/bin/pytest -n auto $(TESTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/installed-test: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --prerelease disallow --python $(BIN)/python -e '.[test]'
	touch $@ $(VENV)/installed

$(VENV)/installed-docs: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[docs]'
	touch $@ $(VENV)/installed
