PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
SERVERS := tests/proxy/servers
BROWSER_TOOLS := tests/console/browser
PROVIDER := tests/console/provider

TALLYSTICK_LOCAL_MODEL ?= $(HOME)/.cache/tallystick/local-model

.PHONY: windows windows-python local-model live demo servers test quick docs lint simulate crash benchmark

demo: .venv/installed
	@$(BIN)/python examples/refunds/story.py

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

quick: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 3 --dist worksteal -m "not medium and not slow" -k "not postgres" tests/guard tests/evals tests/ledger

servers: .venv/installed-servers

local-model: $(TALLYSTICK_LOCAL_MODEL)/llama/bin/llama-server $(TALLYSTICK_LOCAL_MODEL)/smollm2.gguf

windows: windows-python
	scripts/windows/test

windows-python:
	@scripts/windows/install

live: .venv/installed
	@$(BIN)/python scripts/live.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/mypy --strict --platform win32 --cache-dir .mypy_cache/win32 src/tallystick/system
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python scripts/generate_docs.py

simulate: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/error_rates.py
	PYTHONPATH=tests $(BIN)/python benchmarks/class_error_rates.py
	PYTHONPATH=tests $(BIN)/python benchmarks/score_error_rates.py
	PYTHONPATH=tests $(BIN)/python benchmarks/judges.py
	PYTHONPATH=tests $(BIN)/python benchmarks/spending.py
	PYTHONPATH=tests $(BIN)/python benchmarks/prediction.py
	PYTHONPATH=tests $(BIN)/python benchmarks/retries.py
	PYTHONPATH=tests $(BIN)/python benchmarks/drift.py
	PYTHONPATH=tests $(BIN)/python benchmarks/constat.py

crash: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m support.crashes 10000 4
	PYTHONPATH=tests $(BIN)/python -m support.race 10000

benchmark: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/release_gate.py
	PYTHONPATH=tests $(BIN)/python benchmarks/providers.py
	PYTHONPATH=tests $(BIN)/python benchmarks/stored_cases.py
	PYTHONPATH=tests $(BIN)/python benchmarks/guard.py
	PYTHONPATH=tests $(BIN)/python benchmarks/guard_profile.py
	PYTHONPATH=tests $(BIN)/python benchmarks/guard_features.py
	PYTHONPATH=tests $(BIN)/python benchmarks/ledger_size.py
	PYTHONPATH=tests $(BIN)/python benchmarks/migration.py
	$(BIN)/python benchmarks/adapters.py
	PYTHONPATH=tests $(BIN)/python benchmarks/postgres.py
	PYTHONPATH=tests $(BIN)/python benchmarks/proxy.py
	PYTHONPATH=tests $(BIN)/python benchmarks/hook.py
	$(BIN)/python benchmarks/snapshots.py
	PYTHONPATH=tests $(BIN)/python benchmarks/mistakes.py
	PYTHONPATH=tests $(BIN)/python benchmarks/scale.py
	PYTHONPATH=tests $(BIN)/python benchmarks/workflows.py
	PYTHONPATH=tests $(BIN)/python benchmarks/overlap.py
	PYTHONPATH=tests $(BIN)/python benchmarks/console.py
	PYTHONPATH=tests $(BIN)/python benchmarks/console.py --store postgresql
	PYTHONPATH=tests $(BIN)/python benchmarks/console_runs.py
	PYTHONPATH=tests $(BIN)/python benchmarks/console_runs.py --store postgresql

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Python 3.11 to 3.14 is needed. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	@touch $@

# A real model and its server. They are large, so they are kept outside the repository, for every clone to use.
$(TALLYSTICK_LOCAL_MODEL)/llama/bin/llama-server:
	micromamba create --yes --quiet --prefix "$(TALLYSTICK_LOCAL_MODEL)/llama" --channel conda-forge 'llama.cpp=9222=cpu*' \
		|| { echo "This needs micromamba, to install llama.cpp."; exit 1; }

$(TALLYSTICK_LOCAL_MODEL)/smollm2.gguf:
	$(PYTHON) -m venv --clear "$(@D)/converter"
	"$(@D)/converter/bin/python" -m pip install --quiet --disable-pip-version-check gguf==0.19.0 huggingface_hub==2.9.0
	"$(@D)/converter/bin/python" scripts/local_model.py "$@"
	rm -r "$(@D)/converter"

# The real MCP servers, axe, the conformance suite and an OpenID provider, which need Node 22.
# An older Node is passed over for conda-forge's.
.venv/installed-servers: export PATH := $(CURDIR)/.node/bin:$(PATH)
.venv/installed-servers: .venv/installed-dev $(SERVERS)/package-lock.json $(SERVERS)/requirements.txt $(PROVIDER)/package-lock.json $(BROWSER_TOOLS)/package-lock.json
	node -e 'process.exit(+(parseInt(process.versions.node) < 22))' \
		|| micromamba create --yes --quiet --prefix "$(CURDIR)/.node" --channel conda-forge nodejs=22 \
		|| { echo "Install Node 22 or newer, or micromamba."; exit 1; }
	cd $(SERVERS) && npm ci --ignore-scripts --no-audit --no-fund
	cd $(PROVIDER) && npm ci --ignore-scripts --no-audit --no-fund
	cd $(BROWSER_TOOLS) && npm ci --ignore-scripts --no-audit --no-fund
	$(INSTALL) --requirement $(SERVERS)/requirements.txt
	@touch $@
