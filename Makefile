PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin

.PHONY: install demo test lint zoo
install: .venv/installed-$(EXTRAS)

.venv/installed-$(EXTRAS): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@

demo: install
	$(BIN)/benchfleet run --suite smoke

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

zoo: install
	$(BIN)/benchfleet run --suite nightly --accuracy --scale tiny --results results/zoo $(ARGS)
