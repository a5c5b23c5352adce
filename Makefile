PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint types bench

demo: $(VENV)/.core
	@$(BIN)/turncontext demo

test: $(VENV)/.dev
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.dev types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the package-dir mapping, so it checks a copy laid out as installed.
types: $(VENV)/.dev
	@dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && \
	cp -r engine "$$dir/turncontext" && cp -r fragments templates "$$dir/turncontext/" && \
	MYPYPATH="$$dir" $(BIN)/mypy -p turncontext

bench: $(VENV)/.dev
	@for file in tests/benchmarks/bench_*.py; do \
		echo "== $$file"; $(BIN)/python -m tests.benchmarks.$$(basename $$file .py) || exit 1; \
	done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.core
