# `make` sets up .venv and compares the frameworks on GEMM; `make test` runs the tests.
PYTHON ?= python3
EXTRAS ?= torch,tensorflow,dev
BIN := .venv/bin
NATIVE := CMakeLists.txt $(wildcard cmake/* csrc/*.?pp csrc/*/*.?pp)

.PHONY: gemm setup test test-slow lint

gemm: setup
	$(BIN)/python -m dlbench.micro gemm

setup: .venv/installed
	@$(BIN)/dlbench env create mxnet || echo "Going on without MXNet." >&2

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m 'not slow'

test-slow: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m slow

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
