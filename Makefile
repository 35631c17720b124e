PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
REFERENCE := .venv-reference/.installed

.PHONY: install demo ui test test-browser test-faults test-cluster test-wheel test-slow lint format \
	reference parity goldens bench constraints

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[piper,s3,cluster]" --group dev
	touch $@

demo: $(READY)
	$(BIN)/speech-assets demo demo

# The demo's project if there is one, or else the one in this folder.
ui: $(READY)
	$(BIN)/speech-assets -C $(if $(wildcard demo/speech_assets.yaml),demo,.) ui

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

test-browser test-faults test-cluster test-wheel test-slow: test-%: $(READY)
	$(BIN)/pytest -m $*

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

reference: $(REFERENCE)

$(REFERENCE): pyproject.toml
	$(PYTHON) -m venv .venv-reference
	.venv-reference/bin/python -m pip install --quiet --upgrade "pip>=25.1"
	.venv-reference/bin/python -m pip install --quiet --group reference
	touch $@

parity: $(READY) $(REFERENCE)
	$(BIN)/pytest -m parity

# Has the makers' packages write the files that `make test` compares the codecs with.
goldens: $(READY) $(REFERENCE)
	$(BIN)/python -m speech_assets_tests.codecs.goldens

# make bench ARGS="--corpus /path/to/corpus dac refresh"
bench: $(READY) $(REFERENCE)
	$(BIN)/python -m benchmarks $(ARGS)

# Pins what is installed now. A local suffix such as +cpu would tie the file to one build of torch.
constraints:
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt
