PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# Tests start hundreds of interpreters, and with no bytecode each would compile opgen again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build lint types current test test-full test-sanitized bench gpu

build: $(INSTALLED)
	$(BIN)/opgen build

lint: types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: $(INSTALLED)
	$(BIN)/mypy

current: $(INSTALLED)
	$(BIN)/opgen build --check

# The linters use one core, so the build runs beside them. tests/costly.py orders the tests' files.
test: $(INSTALLED)
	$(MAKE) --jobs=2 lint current
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder --strict-skips

# Every dtype, layout and back end for every op.
test-full:
	OPGEN_TEST_FULL=1 $(MAKE) test

# Needs GCC. With no pool, every output is a block of its own for the sanitizer to guard.
test-sanitized: $(INSTALLED)
	LD_PRELOAD=$$(gcc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 OPGEN_POOL_MB=0 CC=gcc \
	OPGEN_CFLAGS="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all" \
	$(BIN)/pytest --capture=sys -k "not leak and not fork" \
		tests/runtime/test_launcher.py tests/runtime/test_calls.py tests/runtime/test_repeated_calls.py

# Rewrites the tables of docs/performance.md. It needs the peers: .venv/bin/pip install -e ".[bench]"
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.table $(SECTIONS)

# The CUDA tests and benchmarks, on this machine's GPU. It installs nothing: see docs/cuda.md.
gpu:
	$(PYTHON) -m tools.gpu $(OPTIONS)

# Most of the dependencies' modules are never imported, so they are not compiled ahead.
$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@
