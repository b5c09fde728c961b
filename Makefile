PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
RECENT := -c "import sys; sys.exit(sys.version_info < (3, 11))"
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# One worker for each module keeps a study's memoised statistics in one process.
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist loadscope

.PHONY: report test lint docs suite long tools publish environment

# Without the paper's archive, its models are "not evaluated" and the rest still runs.
report: environment
	@$(MAKE) --no-print-directory -s .venv/.report
	@$(BIN)/layerclaims fetch --no-corpora || echo "Going on without the paper's archive."
	$(PYTEST) tests/claims $(ARGS)

test: lint docs suite

tools: environment
	@$(MAKE) --no-print-directory -s .venv/.test

lint: tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual, into site/. A broken link fails it, and the suite runs its examples.
docs: tools
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# Not reordered, as tests/harness.py puts the slowest modules first.
suite: tools
	$(PYTEST) --no-loadscope-reorder $(ARGS)

long: tools
	$(PYTEST) --no-loadscope-reorder -m long $(ARGS)

# Refresh the committed document, its picture, the table of findings and the tutorial's outputs.
# This needs all the small data, and Chromium.
publish: tools
	$(BIN)/layerclaims fetch
	$(PYTEST) tests/claims --claims-gate
	cp reports/latest/results.html reports/results.html
	$(BIN)/python tests/browser.py reports/results.html docs/report.png
	sed -i.old -e '/<!-- atlas -->/,/<!-- end -->/{//!d;}' \
	  -e '/<!-- atlas -->/r reports/latest/tables/Atlas--by-model.md' docs/findings.md && rm docs/findings.md.old
	root=$$PWD && cd "$$(mktemp -d)" && cp "$$root/docs/tutorial.ipynb" . && \
	  PATH="$$root/$(BIN):$$PATH" LAYERCLAIMS_CACHE="$$PWD/cache" TTY_COMPATIBLE=0 PYTHONWARNINGS=ignore python -m nbconvert --execute --inplace \
	  --CoalesceStreamsPreprocessor.enabled=True --ExecutePreprocessor.record_timing=False tutorial.ipynb && \
	  cp tutorial.ipynb "$$root/docs"

# An environment whose Python is too old, or is gone, is made again.
environment:
	@$(BIN)/python $(RECENT) 2> /dev/null || { \
	  $(PYTHON) $(RECENT) || { \
	    echo "layerclaims needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12"; \
	    exit 1; }; \
	  $(PYTHON) -m venv --clear .venv; }

.venv/.report: pyproject.toml constraints.txt
	$(INSTALL) --editable . pytest-xdist
	touch $@

.venv/.test: pyproject.toml constraints.txt
	$(INSTALL) --editable ".[extract,dev,docs]"
	touch $@ .venv/.report
