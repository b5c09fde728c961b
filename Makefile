PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# One worker for each module keeps a study's memoised statistics in one process.
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist loadscope --no-loadscope-reorder

.PHONY: report test publish

# Without the paper's archive, its models are "not evaluated" and the rest still runs.
report: .venv/.report
	-@$(BIN)/layerclaims fetch --no-corpora
	$(PYTEST) tests/claims $(ARGS)

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST) $(ARGS)

# Refresh the committed document and its picture. This needs all the small data, and Chromium.
publish: .venv/.test
	$(BIN)/layerclaims fetch
	$(PYTEST) tests/claims --claims-gate
	cp reports/latest/results.html reports/results.html
	$(BIN)/python tests/browser.py reports/results.html docs/report.png

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.report: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable . pytest-xdist
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[extract,dev]"
	touch $@ .venv/.report
