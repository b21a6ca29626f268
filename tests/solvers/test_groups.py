"""Statistics and validation that leave out whole groups, against plain NumPy."""

import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import xmodal as xm
from xmodal._core import rows as rows_module
from xmodal._core.labels import encode_labels
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._solvers import moments
from xmodal._solvers.ridge_path import RidgePath
from xmodal._solvers.ridges import pair_ridges
from xmodal._solvers.summary import summarize

RANDOM = np.random.default_rng(0)
OWNER = RANDOM.permutation(np.repeat(np.arange(80), RANDOM.integers(1, 7, 80)))
PHOTOS = RANDOM.standard_normal((80, 7)) + 3
TEXT, SOUND = (PHOTOS[OWNER, :w] + RANDOM.standard_normal((len(OWNER), w)) for w in (5, 4))
CLASSES = [None if owner % 9 == 0 else int(owner % 4) for owner in OWNER]


def spread(X, owner):
    return X - np.array([X[owner == each].mean(axis=0) for each in owner])


def rare(X):
    """With so many columns of zeros that it is multiplied as sparse."""
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 300))], format="csr")


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("kind", ["array", "sparse", "hdf5", "dask"])
def test_moments_split_into_between_and_within_groups(kind, labelled, tmp_path):
    kept = np.array([c is not None or not labelled for c in CLASSES])
    plain = [PHOTOS[OWNER][kept], TEXT[kept], SOUND[kept]]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        form = {
            "array": np.asarray,
            "sparse": rare,
            "hdf5": lambda X: file.create_dataset(str(X.shape), data=X),
            "dask": lambda X: da.from_array(X, (50, 3)),
        }[kind]
        views = [Rows(X, "X") for X in (xm.Repeated(form(PHOTOS), OWNER), form(TEXT), form(SOUND))]
        labels = encode_labels(CLASSES) if labelled else None
        found = moments.accumulate(views, labels, SERIAL, cross=True)
    assert found.count - found.repeats == len(set(OWNER[kept]))
    assert set(found.within) == {(1, 1), (2, 2), (1, 2)}
    centred = [X - X.mean(axis=0) for X in plain]
    for parts, expected in (
        (found.products, centred),
        (found.within, [spread(X, OWNER[kept]) for X in plain]),
    ):
        for (i, j), product in parts.items():
            wanted = expected[i].T @ expected[j]
            assert_allclose(product[: len(wanted), : wanted.shape[1]], wanted, atol=1e-8)
    if labelled:
        sums = found.sums[0].toarray()
        assert_allclose(sums[:, :7], np.eye(4)[labels.index[kept]].T @ centred[0])


def test_blocks_that_cut_groups_change_no_product(monkeypatch):
    views = [Rows(xm.Repeated(PHOTOS, OWNER), "X"), Rows(TEXT, "Z")]
    whole = moments.accumulate(views, encode_labels(CLASSES), SERIAL, cross=True)
    monkeypatch.setattr(rows_module, "BLOCK_ROWS", 3)
    cut = moments.accumulate(views, encode_labels(CLASSES), SERIAL, cross=True)
    for key, product in whole.products.items():
        assert_allclose(cut.products[key], product, atol=1e-8)


def test_left_out_groups_are_those_of_refitting():
    n, ridges, targets = len(OWNER), np.array([3.0, 0.01]), SOUND
    variances, axes = np.linalg.eigh(np.cov(TEXT.T, bias=True))
    points = (TEXT - TEXT.mean(axis=0)) @ axes
    path = RidgePath(variances, points.T @ targets / n, targets.mean(axis=0), n)
    for ridge, scores in zip(ridges, path.left_out(points, targets, ridges, OWNER), strict=True):
        for owner in range(0, 80, 7):
            rest = points[owner != OWNER]
            X = rest - rest.mean(axis=0)
            weights = np.linalg.solve(
                X.T @ X + n * ridge * np.eye(5), X.T @ targets[owner != OWNER]
            )
            expected = (points[owner == OWNER] - rest.mean(axis=0)) @ weights
            assert_allclose(scores[owner == OWNER], expected, atol=1e-6)


@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_each_ridge_is_near_the_best_for_new_items(noise):
    random = np.random.default_rng(1)
    hidden, owner = random.standard_normal((2100, 5)), np.arange(2100 * 5) // 5
    photos, text = (
        hidden @ random.standard_normal((5, 60)) + 3 * random.standard_normal((2100, 60))
        for _ in range(2)
    )
    text = text[owner] + 3 * noise * random.standard_normal((len(owner), 60))
    views = [Rows(xm.Repeated(photos[:100], owner[:500]), "X"), Rows(text[:500], "Z")]
    summary = summarize(views, None, SERIAL, cross=True, standardize=False)
    pair = photos[owner], text
    for view, ridge, (X, Y) in zip(
        summary.views, pair_ridges("auto", summary), (pair, pair[::-1]), strict=True
    ):
        X, Y = X - X[:500].mean(axis=0), Y - Y[:500].mean(axis=0)

        def error(ridge, X=X, Y=Y, view=view):
            half = view.whitener(ridge)
            return ((X[500:] @ half @ half.T @ X[:500].T @ Y[:500] / 500 - Y[500:]) ** 2).mean()

        assert error(ridge) < 1.005 * min(map(error, np.geomspace(0.01, 30, 15)))


def test_photos_are_never_copied_out():
    random = np.random.default_rng(0)
    photos = random.standard_normal((4000, 400), np.float32)
    owner = random.permutation(np.arange(80_000) % 4000)
    views = [xm.Repeated(photos, owner), random.standard_normal((80_000, 4), np.float32)]
    xm.baselines.CCA().fit([PHOTOS[OWNER], TEXT])  # imports
    tracemalloc.start()
    xm.baselines.CCA(n_threads=1).fit(views)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * photos.nbytes / 4
