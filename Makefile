PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench reference lock

demo: .venv/run.installed
	$(BIN)/bhtpr demo

test: lint
	$(BIN)/pytest -n auto --dist loadfile

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.installed
	$(BIN)/python -m benchmarks

reference: .venv/dev.installed
	$(BIN)/typer bhtpr.cli utils docs --name bhtpr --output docs/commands.md

# Needs uv. Run it after changing the dependencies in pyproject.toml.
LOCK := uv pip compile --quiet --universal --upgrade --no-header --no-annotate pyproject.toml
lock:
	$(LOCK) --all-extras --group dev -o requirements/dev.txt
	$(LOCK) --constraint requirements/dev.txt -o requirements/run.txt

.venv/%.installed: requirements/%.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement $<
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
