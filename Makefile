PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test soak firefox bench lint

run: .venv/has-service
	$(BIN)/whytree serve --demo $(ARGS)

test: .venv/has-test .venv/generator
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

soak: .venv/has-test .venv/has-soak .venv/mysql $(if $(ARGS),,firefox)
	PATH="$$PATH:$(CURDIR)/.venv/mysql/bin" $(BIN)/pytest --numprocesses 2 -m soak $(ARGS)

firefox: .venv/has-test .venv/firefox-driver
	CONSOLE_BROWSER=firefox PYTHONPATH=$(CURDIR)/.venv/firefox-driver $(BIN)/pytest tests/console/test_journey.py

bench: .venv/has-test .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) .ci/check_platform.py
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/has-service: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing whytree into .venv"
	$(INSTALL) --editable '.[dask]'
	@touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing whytree and its $* tools into .venv"
	$(INSTALL) --editable '.[$*]'
	@touch $@

# The client generator needs older libraries than whytree does.
.venv/generator: | $(BIN)/python
	$(PYTHON) -m venv $@ && $@/bin/pip install --quiet --disable-pip-version-check openapi-python-client==0.29.1 \
		|| { rm -rf $@; exit 1; }

# Playwright 1.65 and 1.66 send a command that a stock Firefox does not know, as of Firefox 157.
.venv/firefox-driver: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --target $@ playwright==1.63.0 \
		|| { rm -rf $@; exit 1; }

.venv/mysql: | $(BIN)/python
	@if command -v micromamba >/dev/null; then micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge mysql-server=9.6; \
	else echo "Without micromamba, the MySQL tests run only if mysqld is on the PATH."; fi
