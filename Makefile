# Needs only Python 3.11 or later. Every target sets up $(VENV) first.
PYTHON ?= python3
VENV ?= .venv
PYTEST_FLAGS ?= -n auto

BIN := $(VENV)/bin
READY := $(VENV)/.installed
DEMO_INPUT := corpus/built/launch-arm64-ld64-opcodes
DEMO_OUTPUT := build/launch
EMULATE := PYTHONPATH=tests $(BIN)/python -m loader

.PHONY: compile demo test test-sweeps test-wild test-wild-dozen lint

demo: $(READY)
	@mkdir -p $(dir $(DEMO_OUTPUT))
	$(BIN)/machorewrite apply $(DEMO_INPUT) --to chained --order corpus/launch.order --task _task_one -o $(DEMO_OUTPUT)
	@printf '\nBefore, in the test emulator:\n'
	@$(EMULATE) $(DEMO_INPUT)
	@printf '\nAfter:\n'
	@$(EMULATE) $(DEMO_OUTPUT)

# The modules that have changed, in place. Until then they run uncompiled.
compile: $(READY)
	$(BIN)/python hatch_build.py

test: $(READY)
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

# `test` samples the widest matrices of builds and seeds. This runs all of each.
test-sweeps: $(READY)
	$(BIN)/python -m pytest -m "sweep and not wild" --sweeps $(PYTEST_FLAGS)

# Real binaries, fetched with pip and npm: all of them, or the small ones that CI runs.
test-wild: $(READY)
	$(BIN)/python corpus/wild.py fetch
	$(BIN)/python -m pytest -m wild --sweeps $(PYTEST_FLAGS)

test-wild-dozen: $(READY)
	$(BIN)/python corpus/wild.py fetch --dozen
	$(BIN)/python -m pytest -m 'wild and dozen' $(PYTEST_FLAGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
