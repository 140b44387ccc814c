# Each target sets up .venv first. Examples:
#   make demo DATASET=cora ARGS="--epochs 200"
#   make test ARGS="-k softmax"
#   make test-upstream PYG=../pytorch_geometric DGL=../dgl

PYTHON ?= python3
VENV ?= .venv
NEWEST ?= .venv-newest
WORKERS ?= auto

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check

# Most installed modules are never imported, so each is compiled on first use instead, and kept.
unexport PYTHONDONTWRITEBYTECODE

# Prints ",cu12" or ",cu13" if PyTorch can use a GPU: the extra with the matching CuPy.
GPU_EXTRA := $(BIN)/python -W ignore -c \
	'import torch; torch.cuda.is_available() and torch.version.cuda and print(",cu" + torch.version.cuda[:2])'

# What bears on derivatives, and on PyTorch's private interfaces.
RELEASE_TESTS := \
	$(addprefix tests/ops/test_,functions.py custom_ops.py guarantees.py) \
	$(addprefix tests/pyg/test_,conventions.py lazy.py escapes.py chains.py compile.py utilities.py) \
	tests/plain_pytorch \
	$(wildcard tests/*/test_*_gradients.py) tests/dgl/test_user_functions.py \
	$(addprefix tests/replay/test_,steps.py state.py foreach.py)

# Upstream's tests of what the patch replaces. DGL's test_sparse_emb.py is left out: it spawns
# processes, which have no patch and talk over TCP.
PYG_TESTS ?= test/nn/conv test/nn/aggr test/utils
DGL_TESTS ?= \
	$(addprefix tests/python/common/,ops function test_readout.py) \
	$(patsubst %,tests/python/common/test_heterograph-%.py,apply-edges kernel specialization update-all) \
	$(addprefix tests/python/pytorch/,nn/test_nn.py nn/conv mpops sparse)
UPSTREAM := PYTHONPATH="$(CURDIR):$(CURDIR)/integrations" "$(abspath $(BIN))/python" -m pytest -q \
	-p tests.upstream.plugin -p no:cacheprovider --rootdir . -o addopts=

.PHONY: demo test test-newest test-upstream test-extensions lint format

demo: $(VENV)/.demo
	$(BIN)/adaptive-gnn demo $(if $(DATASET),"$(DATASET)") $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n $(WORKERS) --maxprocesses 8 --dist worksteal $(ARGS)

# The CUDA sources do not depend on PyTorch, so their emulator is left out.
test-newest: $(NEWEST)/.tests
	$(NEWEST)/bin/pip install --quiet --no-compile --upgrade torch
	$(NEWEST)/bin/python -c 'import torch; print("PyTorch", torch.__version__)'
	$(NEWEST)/bin/python -m pytest -n $(WORKERS) --maxprocesses 8 --dist worksteal \
		-k "not emulator" $(RELEASE_TESTS) $(ARGS)

# PYG and DGL are checkouts, outside this one, at the installed releases. Either may be left out.
test-upstream: $(VENV)/.dev
	$(if $(PYG)$(DGL),,$(error name a checkout: make test-upstream PYG=path DGL=path))
	$(if $(PYG),cd "$(PYG)" && $(UPSTREAM) $(PYG_TESTS) $(ARGS))
	$(if $(DGL),cd "$(DGL)" && $(UPSTREAM) -o pythonpath=tests $(DGL_TESTS) $(ARGS))

# As test-upstream. OWN lists checkouts of pytorch_scatter and its kin, which need not be built.
test-extensions: $(VENV)/.dev
	$(if $(PYG)$(OWN),,$(error name a checkout: make test-extensions PYG=path OWN="path ..."))
	$(foreach checkout,$(OWN),cd "$(abspath $(checkout))" && $(UPSTREAM) test $(ARGS) && ) true
	$(if $(PYG),cd "$(PYG)" && $(UPSTREAM) --extensions test --ignore test/distributed $(ARGS))

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# PyTorch goes in first and alone, so that no other package's range picks another release.
$(VENV)/.torch:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or later is needed: make PYTHON=/path/to/python")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP) install --no-compile torch==2.13.0
	@touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.torch
	$(PIP) install --quiet --editable ".[pyg$$($(GPU_EXTRA))]"
	@touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.torch
	$(PIP) install --quiet --no-compile --editable ".[dev]"
	@touch $@

# Not the dev extra, which pins PyTorch. The frameworks are its releases, so only PyTorch differs.
$(NEWEST)/.tests: pyproject.toml
	test -x $(NEWEST)/bin/pip || $(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --no-compile --editable . "torch_geometric==2.8.*" \
		"dgl==2.1.0; sys_platform == 'linux' and python_version < '3.13'" \
		pandas pytest pytest-timeout pytest-xdist
	@touch $@
