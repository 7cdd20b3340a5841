PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# OpenCV needs libGL, which a slim server lacks. Its headless build then takes its place in our own venv.
OPENCV_VERSION := from importlib.metadata import version; print(version("opencv-python"))
MEND_OPENCV := $(BIN)/python -c "from cv2 import imdecode" 2>/dev/null || \
	$(BIN)/pip install --force-reinstall --no-deps "opencv-python-headless==$$($(BIN)/python -c '$(OPENCV_VERSION)')"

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
	$(MEND_OPENCV)
	touch $@

$(VENV)/.has-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e ".[$*]"
	$(MEND_OPENCV)
	touch $@
