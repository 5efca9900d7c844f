PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(shell find src flows tasks catalog -type d -not -name __pycache__ -not -name '*.egg-info')

.PHONY: setup demo test test-campus test-long lint bench chaos testbed-install testbed-start testbed-stop

setup: $(VENV)/.linked

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --upgrade pip
	$(BIN)/pip install -q --no-compile -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' $(VENV)/lib || true  # pip would use one core
	touch $@

# mypy and editors need the strict layout, which is a tree of links: it is made again when a file is added.
$(VENV)/.linked: $(VENV)/.installed $(SOURCES)
	$(BIN)/pip install -q --no-deps --no-build-isolation -e . --config-settings editable_mode=strict
	$(BIN)/python -m compileall -q build
	touch $@

demo: setup
	$(BIN)/arno demo

test: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not long and not slow' tests/unit tests/integration $(ARGS)

test-campus: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not long and (campus or slow)' $(ARGS)

test-long: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m long $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p arno

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@

bench: setup .venv-peers/.installed
	$(BIN)/python -m benchmarks $(ARGS)

chaos: setup
	$(BIN)/python -m infra.chaos $(ARGS)

testbed-install:
	infra/testbed/install

testbed-start: setup
	$(BIN)/python -m infra.testbed start

testbed-stop: setup
	$(BIN)/python -m infra.testbed stop
