PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench gpu

demo: $(VENV)/.has-package
	$(BIN)/libreyolo-data demo

test: $(VENV)/.has-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/pytest benchmarks

gpu: $(VENV)/.has-test $(VENV)/.has-bench
	$(BIN)/pytest -m cuda --benchmark-quiet tests benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-package: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

$(VENV)/.has-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e ".[$*]"
	touch $@
