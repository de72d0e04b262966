PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
NEWEST := .venv-newest/bin

.PHONY: install demo test test-fast test-newest test-device test-hosts lint offline-wheels reference wheel zoo
install: .venv/installed-$(EXTRAS)

.venv/installed-$(EXTRAS): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@

# The product alone, without the tools that its tests need.
.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

demo: .venv/installed
	$(BIN)/benchfleet run --suite smoke
	@printf '%s\n' '' 'Next, run `source .venv/bin/activate`, and try:' \
		'  benchfleet query results "select model, latency_ms, speedup from results"' \
		"  benchfleet run --only 'script:train.py' --training    # in your own repository" \
		'docs/guides/own-model.md goes on from there.'

# It compiles first, since tests start hundreds of interpreters that may not cache bytecode.
define run_tests
	$(1)/python -m compileall -q src model_zoo scheduler schemas
	$(1)/python -m pytest --numprocesses 2 --dist loadscope $(ARGS)
endef

test: install
	$(call run_tests,$(BIN))

test-fast: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadscope -m 'not hosts and not slow' $(ARGS)

# uv resolves afresh each time, and ignores any constraint that holds this machine's pip back.
test-newest:
	test -x $(NEWEST)/python || $(PYTHON) -m venv .venv-newest
	$(NEWEST)/python -m pip install --quiet uv
	$(NEWEST)/uv pip install --python $(NEWEST)/python --upgrade --compile-bytecode --editable '.[dev]'
	$(call run_tests,$(NEWEST))

# It installs nothing, since a card's host may have no network.
test-device:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) scripts/check_device.py $(ARGS)

offline-wheels:
	scripts/pack-wheels.sh $(PYTHON) $(FOR)

test-hosts: install
	$(BIN)/python -m pytest -m hosts tests/hosts

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python scripts/write_reference.py

wheel: install
	scripts/check-wheel.sh

zoo: install
	$(BIN)/benchfleet run --suite nightly --accuracy --scale tiny --results results/zoo $(ARGS)
