# Each target sets up what it needs in .venv. PYTHON must be 3.12 or newer.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: report report-eight-schools test lint

report: .venv/installed
	$(BIN)/bayescheck run --seed 1 --out reports

# The centred model is not meant to pass its check, so only bad input (exit code 2) is an error.
report-eight-schools: .venv/installed
	$(BIN)/bayescheck run eight_schools --seed 1 --out reports/eight_schools || test $$? -ne 2

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@
