PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test soak bench lint

run: .venv/has-service
	$(BIN)/whytree serve --demo $(ARGS)

test: .venv/has-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

soak: .venv/has-test
	$(BIN)/pytest --numprocesses 2 -m soak $(ARGS)

bench: .venv/has-test .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "whytree needs Python 3.11 or later. Name one, as in: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/has-service: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing whytree into .venv"
	$(INSTALL) --editable .
	@touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing whytree and its $* tools into .venv"
	$(INSTALL) --editable '.[$*]'
	@touch $@
