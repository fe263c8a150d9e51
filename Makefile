PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint setup lock package bench

demo: setup
	$(BIN)/nodewarden demo

test: lint
	$(BIN)/pytest -q -n auto

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.lock -e .
	touch $@

# The lock pins versions and names no index, so it works behind any mirror.
lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements.lock

package: setup
	$(BIN)/python -m tools.package

bench: setup
	$(BIN)/python -m benchmarks.arena
	$(BIN)/python -m benchmarks.arena --suite varied
	$(BIN)/python -m benchmarks.faults
