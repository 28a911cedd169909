# `make` sets up .venv and compares the frameworks on GEMM; `make test` runs the tests.
PYTHON ?= python3
EXTRAS ?= torch,tensorflow,transformers,onnxruntime,openvino,dev
OTHERS := jax paddle caffe cntk theano pytensor
TRITON := 3.9.0
TIMM := timm==1.0.32 torchvision==0.28.0
BIN := .venv/bin
LOG := .venv/install.log
NATIVE := CMakeLists.txt $(wildcard cmake/* csrc/*.?pp csrc/*/*.?pp)

PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist loadgroup
# These environments lie apart, because every one in the usual folder joins each default run.
# Theano and Numba would spend most of the time optimising.
WITH_OTHERS := DLBENCH_ENVS='$(CURDIR)/.venv/other-envs' NUMBA_OPT=0 THEANO_FLAGS='gcc.cxxflags=-O0 -g0'

.PHONY: gemm setup bytecode other-envs test test-slow test-others test-exhaustive lint

gemm: setup
	$(BIN)/python -m dlbench.micro gemm

setup: .venv/installed
	@echo "Setting up MXNet, in an environment of its own"
	@$(BIN)/dlbench env create mxnet >$(LOG).mxnet 2>&1 \
		|| { cat $(LOG).mxnet; echo "Going on without MXNet."; } >&2

# Where Python may not write bytecode, each of the tests' many workers would compile it again.
bytecode: .venv/installed
	@$(BIN)/python -m compileall -q dlbench

other-envs: .venv/installed
	for name in $(OTHERS); do $(WITH_OTHERS) $(BIN)/dlbench env create $$name || exit; done
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/triton triton==$(TRITON)
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/timm $(TIMM)

.venv/llama/q2.gguf: | .venv/installed
	bash tests/workloads/serving/llama.sh '$(CURDIR)/.venv/llama'

test: setup bytecode
	$(PYTEST) -m 'not (slow or others or exhaustive)'

test-slow: setup bytecode
	$(PYTEST) -m 'slow and not (others or exhaustive)'

test-others: other-envs .venv/llama/q2.gguf bytecode
	$(WITH_OTHERS) $(PYTEST) -m 'others and not exhaustive'

test-exhaustive: setup other-envs bytecode
	$(PYTEST) -m 'exhaustive and not others'
	$(WITH_OTHERS) $(PYTEST) -m 'exhaustive and others'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict dlbench
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt $(NATIVE)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dlbench needs Python 3.11 or later: make PYTHON=python3.11")'
	@test -x $(BIN)/pip || { echo "Creating .venv"; $(PYTHON) -m venv .venv; }
	@echo "Installing dlbench[$(EXTRAS)], which takes a few minutes; the log is $(LOG)"
	@$(BIN)/python -m pip install --constraint constraints.txt --editable '.[$(EXTRAS)]' >$(LOG) 2>&1 \
		|| { cat $(LOG) >&2; echo "The install failed; its log is above, and in $(LOG)." >&2; exit 1; }
	@touch $@
