# Needs Rust, Python 3.10 or later, and a C compiler. Everything else is installed on demand.

PYTHON ?= python3
# Outside the checkout, so that clones share the long first build of Polars.
export CARGO_TARGET_DIR ?= $(HOME)/.cache/polars-maxstorage/target
export ALIBABA_CLOUD_ECS_METADATA_DISABLED = true

VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
PACKAGE := py-polars-plugin

.PHONY: demo test test-rust test-python lint format develop

demo: develop
	$(BIN)/python examples/flights.py

test: test-rust test-python

test-rust:
	cargo test --locked --all-features

test-python: develop
	cd $(PACKAGE) && $(BIN)/pytest

lint: $(VENV)/.installed
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-features --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	cd $(PACKAGE) && $(BIN)/mypy

format: $(VENV)/.installed
	cargo fmt --all
	$(BIN)/ruff format

develop: $(VENV)/.installed
	cd $(PACKAGE) && VIRTUAL_ENV=$(VENV) $(BIN)/maturin develop --locked --release --quiet

$(VENV)/.installed: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement $<
	touch $@
