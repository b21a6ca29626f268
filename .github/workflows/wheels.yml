name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  # [tool.cibuildwheel] in pyproject.toml names the Pythons, and the tests that each wheel must pass.
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: &platforms [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - &python
        uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install "cibuildwheel>=4.4,<5"
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
      - &install
        run: python -m pip install wheelhouse/*-cp313-*.whl hypothesis pillow pytest
      - name: Write models, indexes and collections for the other platforms
        run: python -m tests.storage.exchange exchange
      - uses: actions/upload-artifact@v6
        with:
          name: exchange-${{ matrix.os }}
          path: exchange

  exchange:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        os: *platforms
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - *python
      - uses: actions/download-artifact@v6
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse
      - uses: actions/download-artifact@v6
        with:
          pattern: exchange-*
          merge-multiple: true
          path: exchange
      - *install
      - run: python -m pytest -q tests/storage/test_exchange.py
        env:
          XMODAL_EXCHANGE: exchange

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - *python
      - run: pipx run build --sdist
      - run: bash .ci/check-install python dist/*.tar.gz
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
