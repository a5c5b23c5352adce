PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LINKS := $(VENV)/links/turncontext

.PHONY: demo test lint types bench

demo: $(VENV)/.core
	@$(BIN)/turncontext demo

test: $(VENV)/.dev $(VENV)/.links
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.dev types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(VENV)/.dev $(VENV)/.links
	$(BIN)/mypy

bench: $(VENV)/.dev
	@for file in tests/benchmarks/bench_*.py; do \
		echo "== $$file"; $(BIN)/python -m tests.benchmarks.$$(basename $$file .py) || exit 1; \
	done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@rm -rf turncontext.egg-info && touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@rm -rf turncontext.egg-info && touch $@ $(VENV)/.core

# Editors and mypy cannot follow the import hook that joins our three folders into one package, so
# the environment also gets that package as links. Folders are linked whole. `engine` is newer than
# the links whenever a file was added to it or removed, and until then the hook finds a new one.
$(VENV)/.links: engine Makefile | $(BIN)/python
	@rm -rf $(LINKS) && mkdir -p $(LINKS)
	@ln -s "$(CURDIR)"/engine/[a-z]* "$(CURDIR)"/engine/__*.py* "$(CURDIR)"/fragments "$(CURDIR)"/templates $(LINKS)
	@cd $(LINKS)/.. && pwd > "$$(../bin/python -c 'import site; print(site.getsitepackages()[0])')/turncontext-links.pth"
	@touch $@
