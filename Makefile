# Every target does its own set-up in .venv. Needs Python 3.11 or later and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
KERNELS := setup.py $(wildcard _ext/*)
BENCH := $(BIN)/python -m pytest bench -q --benchmark-columns=min,median,rounds

.PHONY: demo test lint bench bench-smoke bench-baseline bench-check performance wheel \
	wheel-check sanitize clean

demo: .venv/built
	$(BIN)/xmodal demo

test: .venv/dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/peers
	$(BENCH) --benchmark-json build/bench.json

bench-smoke: .venv/dev
	$(BENCH) --small --benchmark-disable

bench-baseline: .venv/dev
	$(BIN)/python -m bench.regression --save

bench-check: .venv/dev
	$(BIN)/python -m bench.regression

performance: bench
	$(BIN)/python -m bench.performance_page build/bench.json

wheel: $(BIN)/python
	$(BIN)/pip install -q build auditwheel patchelf
	rm -rf dist build/wheel
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist
	$(BIN)/auditwheel show dist/*.whl

wheel-check: wheel
	bash .ci/check-install $(BIN)/python dist/*.whl

sanitize: .venv/dev
	bash .ci/sanitize

clean:
	rm -rf .venv build dist src/*.egg-info src/xmodal/_kernels/*/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch .venv/built $@

.venv/peers: .venv/dev
	$(BIN)/pip install -q -e ".[dev,bench]"
	touch $@
