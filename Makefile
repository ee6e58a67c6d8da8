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

# PyTorch and JAX are timed too, if they are installed: .venv/bin/pip install -e ".[bench]"
bench: $(INSTALLED)
	$(BIN)/opgen bench elu gelu gelu_tanh mish softplus gaussian dropout zoneout \
		softmax layer_normalization rms_norm softmax_cross_entropy

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
