# Each target sets up .venv first. Examples:
#   make demo DATASET=cora ARGS="--epochs 200"
#   make test ARGS="-k softmax"

PYTHON ?= python3
VENV ?= .venv
WORKERS ?= auto

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check

# Most installed modules are never imported, so each is compiled on first use instead, and kept.
unexport PYTHONDONTWRITEBYTECODE

# Prints ",cu12" or ",cu13" if PyTorch can use a GPU: the extra with the matching CuPy.
GPU_EXTRA := $(BIN)/python -W ignore -c \
	'import torch; torch.cuda.is_available() and torch.version.cuda and print(",cu" + torch.version.cuda[:2])'

.PHONY: demo test lint format

demo: $(VENV)/.demo
	$(BIN)/adaptive-gnn demo $(if $(DATASET),"$(DATASET)") $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n $(WORKERS) --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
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
	$(PIP) install --quiet --editable ".[pyg$$($(GPU_EXTRA))]" scipy
	@touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.torch
	$(PIP) install --quiet --no-compile --editable ".[dev]"
	@touch $@
