PYTHON ?= python3
BIN := .venv/bin

.PHONY: install test lint

install: .venv/installed

# This release of PyTorch is the one that the tests are run against.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q torch==2.13.0 -e ".[dev]"
	touch $@

test: lint
	$(BIN)/pytest -n 2

# mypy cannot follow the package-dir mapping, so it reads a tree of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/batchwell
	ln -s $(abspath $(wildcard batchwell/*) layers store) build/typed/batchwell
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p batchwell
