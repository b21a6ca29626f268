"""Reading NUS-WIDE's tags from text. The files are generated, in the official layout."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import xmodal as xm

WORK = "Reading NUS-WIDE tags, 40,000 × 1,000, from text"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("nuswide")
    n_rows, random = 500 if small else 40_000, np.random.default_rng(0)
    text = np.full((n_rows, 2001), ord("\t"), np.uint8)
    text[:, :-1:2], text[:, -1] = ord("0"), ord("\n")
    text[np.arange(n_rows)[:, None], 2 * random.integers(1000, size=(n_rows, 6))] = ord("1")
    text.tofile(folder / "AllTags1k.txt")
    (folder / "Concepts81.txt").write_text("sky\n")
    (folder / "Labels_sky.txt").write_text("1\n0\n" * (n_rows // 2))
    return folder


def with_pandas(folder):
    with pd.read_csv(
        folder / "AllTags1k.txt",
        sep="\t",
        header=None,
        usecols=range(1000),
        dtype=np.uint8,
        chunksize=4096,
    ) as blocks:
        return sparse.vstack([sparse.csr_array(block.to_numpy()) for block in blocks])


def test_xmodal(race, folder, tmp_path_factory, monkeypatch):
    def first_time():
        monkeypatch.setenv("XMODAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        return xm.datasets.load(folder).train.views["text"]

    assert (race(WORK, "xmodal", first_time) != with_pandas(folder)).nnz == 0


def test_xmodal_cached(race, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XMODAL_CACHE", str(tmp_path))
    xm.datasets.load(folder)
    race(WORK, "xmodal, cached", lambda: xm.datasets.load(folder))


def test_pandas(race, folder):
    race(WORK, "pandas", lambda: with_pandas(folder))
