# `make` sets up .venv and compares the frameworks on GEMM; `make test` runs the tests.
PYTHON ?= python3
EXTRAS ?= torch,tensorflow,dev
OTHERS := jax paddle caffe cntk theano pytensor
BIN := .venv/bin
NATIVE := CMakeLists.txt $(wildcard cmake/* csrc/*.?pp csrc/*/*.?pp)

.PHONY: gemm setup test test-slow test-others lint

gemm: setup
	$(BIN)/python -m dlbench.micro gemm

setup: .venv/installed
	@$(BIN)/dlbench env create mxnet || echo "Going on without MXNet." >&2

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m 'not slow and not others'

test-slow: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m 'slow and not others'

# These environments lie apart, because every one in the usual folder joins each default run.
# Numba would spend most of the time optimising.
test-others: export DLBENCH_ENVS := $(CURDIR)/.venv/other-envs
test-others: export NUMBA_OPT := 0
test-others: .venv/installed
	for name in $(OTHERS); do $(BIN)/dlbench env create $$name || exit; done
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m others

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict dlbench
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt $(NATIVE)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dlbench needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
