PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
AGENTS := tests/agents
export PATH := $(BIN):$(CURDIR)/$(AGENTS)/node_modules/.bin:$(PATH)

.PHONY: install demo test lint bench chaos lock

install: .venv/installed $(AGENTS)/node_modules/installed tests/hook_tools/node_modules/installed

.venv/installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

tests/%/node_modules/installed: tests/%/package-lock.json
	cd tests/$* && npm ci --no-audit --no-fund --loglevel=error
	touch $@

demo: install
	$(BIN)/coding-jobs demo

test: install
	$(BIN)/python -m compileall -q core dispatcher worker cli
	$(BIN)/pytest --numprocesses=3 --dist=worksteal $(PYTEST_ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m compileall -q core dispatcher worker cli
	$(BIN)/python -m tests.bench $(BENCH_ARGS)

chaos: install
	$(BIN)/python -m compileall -q core dispatcher worker cli
	$(BIN)/python -u -m tests.chaos $(CHAOS_ARGS)

lock: .venv/installed
	$(BIN)/uv pip compile --quiet pyproject.toml --group dev --universal --python-version 3.15 --upgrade \
		--no-header --no-annotate --output-file requirements.lock
