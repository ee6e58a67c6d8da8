PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: build lint test test-full bench

build: $(INSTALLED)
	$(BIN)/opgen build

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/opgen build --check
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile

# Every dtype, layout and back end for every op.
test-full:
	OPGEN_TEST_FULL=1 $(MAKE) test

# Rewrites the tables of docs/performance.md. It needs the peers: .venv/bin/pip install -e ".[bench]"
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.table $(SECTIONS)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
