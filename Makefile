# Each target sets up what it needs in .venv. Any `python3` will do: it only installs uv, which
# finds the Python of .python-version, or fetches it.
BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)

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

.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@

# From outside the checkout, where pyenv would refuse a .python-version that it does not have.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv
