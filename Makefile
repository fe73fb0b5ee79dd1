PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint fuzz

demo: $(VENV)/.has-stepwell
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-test
	$(BIN)/lit --succinct --verbose tests/lit
	$(BIN)/pytest -n 2

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/.has-test
	$(BIN)/python tests/py/fuzz.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-stepwell: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One extra of pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
