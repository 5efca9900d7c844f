PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(shell find src flows tasks catalog -type d -not -name __pycache__ -not -name '*.egg-info')
LONG_MODELS := openai/whisper-tiny ibm-granite/granite-embedding-107m-multilingual \
	HuggingFaceTB/SmolLM2-135M-Instruct HuggingFaceTB/SmolVLM-256M-Instruct dslim/bert-base-NER

PIP := $(BIN)/pip install -q
# What pip and setuptools have to say is shown only if they fail.
QUIETLY := 2>$(VENV)/pip.log || (cat $(VENV)/pip.log; false)
# pip would compile on one core.
COMPILE := $(BIN)/python -m compileall -qq -j 0 -x '/tests?/' $(VENV)/lib || true

.PHONY: setup demo docs reference test test-campus test-long test-newer-slurm gpu-check lint bench chaos testbed-install testbed-start testbed-stop

setup: $(VENV)/.linked

$(VENV)/.made:
	@echo "Making a Python environment in $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(PIP) --upgrade pip $(QUIETLY)
	@touch $@

$(VENV)/.for-demo: pyproject.toml constraints.txt | $(VENV)/.made
	@echo "Installing Arno with PyTorch and the libraries for text. This takes a few minutes, once."
	@$(PIP) --no-compile -c constraints.txt -e '.[ml]' $(QUIETLY)
	@$(COMPILE)
	@touch $@

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/.made
	@echo "Installing Arno with all its extras and the tools for its tests"
	@$(PIP) --no-compile -c constraints.txt -e '.[dev]' $(QUIETLY)
	@$(COMPILE)
	@touch $(VENV)/.for-demo $@

# mypy and editors need the strict layout, which is a tree of links: it is made again when a file is added.
$(VENV)/.linked: $(VENV)/.installed $(SOURCES)
	@$(PIP) --no-deps --no-build-isolation -e . --config-settings editable_mode=strict $(QUIETLY)
	@$(BIN)/python -m compileall -q build
	@touch $@

demo: $(if $(wildcard $(VENV)/.linked),setup,$(VENV)/.for-demo)
	@$(BIN)/arno demo

reference: setup
	$(BIN)/python -m infra.manual

docs: reference
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "To read it: python3 -m http.server --bind 127.0.0.1 --directory build/manual"

test: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not long and not slow' tests/unit tests/integration $(ARGS)

test-campus: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not long and (campus or slow)' $(ARGS)

test-long: setup
	infra/testbed/install-long
	$(BIN)/python -m infra.testbed.mirror
	$(BIN)/python -m infra.testbed.lowest
	$(BIN)/python -c 'from arno.models import hub; list(map(hub.download, "$(LONG_MODELS)".split()))'
	$(BIN)/python -m pytest -n 2 --dist worksteal -m long $(ARGS)
	$(if $(ARGS),,$(MAKE) test-newer-slurm)

test-newer-slurm: setup
	infra/testbed/install-long
	ARNO_TEST_SLURM=24.11 $(BIN)/python -m pytest -n 2 --dist worksteal -m 'campus and not long' \
		-k 'slurm or told_to_stop' $(ARGS)

gpu-check: $(if $(wildcard $(VENV)/.linked),setup,$(VENV)/.for-demo)
	@$(BIN)/python -m infra.gpu_check $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p arno

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@

.venv-litellm/bin/litellm:
	$(PYTHON) -m venv .venv-litellm
	.venv-litellm/bin/pip install -q 'litellm[proxy]'

bench: setup .venv-peers/.installed .venv-litellm/bin/litellm
	$(BIN)/python -m benchmarks $(ARGS)

chaos: setup
	infra/testbed/install-long
	$(BIN)/python -m infra.testbed.mirror
	$(BIN)/python -m infra.chaos $(ARGS)

testbed-install:
	infra/testbed/install

testbed-start: setup
	$(if $(filter --kubernetes,$(ARGS)),infra/testbed/install-long)
	$(BIN)/python -m infra.testbed start $(ARGS)

testbed-stop: setup
	$(BIN)/python -m infra.testbed stop
