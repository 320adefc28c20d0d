PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint simulate crash benchmark

demo: .venv/installed
	$(BIN)/tallystick run examples/triage/suite.yaml

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

simulate: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/error_rates.py

crash: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m support.crashes 1100

benchmark: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/release_gate.py
	PYTHONPATH=tests $(BIN)/python benchmarks/guard.py

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	@touch $@
