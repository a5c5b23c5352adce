PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LINKS := $(VENV)/links/turncontext
CONSTRAINTS := .ci/constraints.txt
INSTALL := $(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS)

.PHONY: demo test lint types bench constraints

demo: $(VENV)/.core
	@$(BIN)/turncontext demo

test: $(VENV)/.dev $(VENV)/.links
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.dev types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(VENV)/.dev $(VENV)/.links
	$(BIN)/mypy

# Runs every benchmark, and then fails if any failed or printed that it missed a target.
bench: $(VENV)/.dev
	@missed=; for file in tests/benchmarks/bench_*.py; do \
		echo "== $$file"; \
		module=tests.benchmarks.$$(basename $$file .py); \
		{ $(BIN)/python -u -m $$module || echo FAILED; } | tee $(VENV)/bench.txt; \
		if grep -Eq 'MISSED|FAILED' $(VENV)/bench.txt; then missed="$$missed $$file"; fi; \
	done; \
	[ -z "$$missed" ] || { echo "Failed, or missed a target:$$missed"; exit 1; }

# Pins what pyproject.toml has gained, for every Python and system that we support, and keeps the
# other pins. `make constraints ARGS=--upgrade` moves all of them to the newest versions.
# `cut` drops the environment markers, which a constraint does not need.
constraints: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python -m uv pip compile pyproject.toml --extra dev --output-file $(CONSTRAINTS) \
		--universal --python-version 3.11 --fork-strategy fewest \
		--quiet --no-header --no-annotate $(ARGS)
	cut -d ' ' -f 1 $(CONSTRAINTS) > $(VENV)/pins && mv $(VENV)/pins $(CONSTRAINTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(INSTALL) --editable .
	@rm -rf turncontext.egg-info && touch $@

$(VENV)/.dev: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@rm -rf turncontext.egg-info && touch $@ $(VENV)/.core

# Editors and mypy cannot follow the import hook that joins our three folders into one package, so
# the environment also gets that package as links. Folders are linked whole. `engine` is newer than
# the links whenever a file was added to it or removed, and until then the hook finds a new one.
$(VENV)/.links: engine Makefile | $(BIN)/python
	@rm -rf $(LINKS) && mkdir -p $(LINKS)
	@ln -s "$(CURDIR)"/engine/[a-z]* "$(CURDIR)"/engine/__*.py* "$(CURDIR)"/fragments "$(CURDIR)"/templates $(LINKS)
	@cd $(LINKS)/.. && pwd > "$$(../bin/python -c 'import site; print(site.getsitepackages()[0])')/turncontext-links.pth"
	@touch $@
