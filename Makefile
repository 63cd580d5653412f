PYTHON ?= python3
BIN := .venv/bin
PEERS ?= .venv-peers

.PHONY: install demo test test-wheel test-gpu test-integrations bench lint

install: .venv/installed

# This release of PyTorch is the one that the tests are run against.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q torch==2.13.0 -e ".[dev]"
	touch $@

test: lint test-wheel
	scripts/install-caffe
	scripts/install-minio
	scripts/install-browser
	$(BIN)/pytest -n 2

# The release as a user gets it. PYTHON=python3.13 tries another Python.
test-wheel: install
	PYTHON=$(PYTHON) scripts/test-wheel

# DATA=folder trains on your own class folders instead of generated ones.
demo: install
	rm -rf build/demo
	$(if $(DATA),,$(BIN)/python examples/make_photos.py build/demo/photos)
	$(BIN)/batchwell ingest "$(or $(DATA),build/demo/photos)" build/demo/photos.well
	$(BIN)/python examples/train_torch.py build/demo/photos.well

# Runs in the active environment, which needs CUDA builds of PyTorch and JAX, and the dev tools.
test-gpu:
	$(PYTHON) -P -m pytest -m gpu tests/gpu

# Each tool gets an environment of its own. `scripts/test-integrations NAME` runs one.
test-integrations:
	PYTHON=$(PYTHON) scripts/test-integrations

# PHOTOS=folder. The peers take 8 GB, so they get an environment of their own.
bench:
	test -d $(PEERS) || benchmarks/install $(PEERS)
	scripts/install-caffe
	scripts/install-minio
	for name in photos inputs augment wrapped storing streaming frameworks caffe beyond_memory; do \
		$(PEERS)/bin/python benchmarks/$$name.py "$(PHOTOS)" || exit; done
	for name in versions shapes scale search video checkpoints; do \
		$(PEERS)/bin/python benchmarks/$$name.py || exit; done

# mypy cannot follow the package-dir mapping, so it reads a tree of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/batchwell
	ln -s $(abspath $(wildcard batchwell/*) layers store) build/typed/batchwell
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p batchwell
