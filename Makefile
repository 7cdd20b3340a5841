PYTHON ?= python3
VENV ?= .venv
export VENV

.PHONY: demo test lint docs bench gpu windows oldest

demo test lint docs bench gpu:
	$(PYTHON) scripts/run.py $@

windows oldest:
	scripts/$@.sh setup
	scripts/$@.sh test
