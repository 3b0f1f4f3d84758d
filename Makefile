PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo kafka-demo test chaos long lint benchmarks pins

demo: .venv/run
	$(BIN)/rhowatch demo

kafka-demo: .venv/dev
	$(BIN)/python -m scripts.kafka_demo

test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadfile

chaos: .venv/dev
	$(BIN)/pytest -m long tests/kafka/test_chaos.py

long: .venv/dev
	$(BIN)/pytest -m long

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmarks: .venv/dev
	$(BIN)/python -m benchmarks

pins: .venv/dev
	$(BIN)/uv pip compile -q --upgrade --python-version 3.11 --python-platform linux --no-annotate \
		--custom-compile-command 'make pins' pyproject.toml -o deploy/constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/run
