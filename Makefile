# Every target does its own set-up in .venv. Needs Python 3.11 or later and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
# Installed first, so that the extras find it there. Tests need only its CPU build.
TORCH ?= torch==2.13.0
DEV_INSTALL ?= $(BIN)/pip install -q
# Most of what pip installs is never imported, and the rest is compiled on first use.
export PIP_COMPILE := 0
unexport PYTHONDONTWRITEBYTECODE
KERNELS := setup.py $(wildcard _ext/*)
BENCH := $(BIN)/python -m pytest bench -q --benchmark-columns=min,median,rounds
# radon's rank D starts at a cyclomatic complexity of 21.
OVER_20 := --min D --show-complexity --show-closures

.PHONY: demo test lint docs bench bench-smoke bench-baseline bench-check performance wheel \
	wheel-check sanitize test-arm test-windows clean

demo: .venv/built
	$(BIN)/xmodal demo

test: .venv/dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	complex="$$($(BIN)/radon cc $(OVER_20) src bench tests docs)"; status=$$?; \
		echo "$$complex"; test $$status = 0 -a -z "$$complex"

docs: .venv/docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 -d build/site"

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
	XMODAL_KERNELS=avx2 OPENBLAS_CORETYPE=Haswell FAISS_OPT_LEVEL=avx2 FAISS_SIMD_LEVEL=AVX2 \
		NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" $(BENCH) --benchmark-json build/avx2.json \
		-k "test_retrieval and not (weak or USearch or threads)"
	$(BIN)/python -m bench.performance_page build/avx2.json avx2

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

test-arm test-windows: test-%: .venv/cross
	.ci/cross/run $*

clean:
	rm -rf .venv build dist src/*.egg-info src/xmodal/_kernels/*/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The demo needs only this CPU's kernels.
.venv/built: pyproject.toml $(KERNELS) | $(BIN)/python
	XMODAL_THIS_CPU=1 $(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/pip install -q $(TORCH)
	$(DEV_INSTALL) -e ".[dev]"
	touch .venv/built .venv/docs $@

.venv/docs: pyproject.toml $(KERNELS) | $(BIN)/python
	XMODAL_THIS_CPU=1 $(BIN)/pip install -q -e ".[docs]"
	touch .venv/built $@

.venv/cross: .venv/built
	$(BIN)/pip install -q "Cython>=3.1" "setuptools>=77" hypothesis pillow pytest
	touch $@

.venv/peers: .venv/dev
	$(BIN)/pip install -q -e ".[dev,bench]"
	touch $@
