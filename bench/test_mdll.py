"""MDLL at the paper's sizes, on its data sets' real labels with generated features."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench.data import data_folder, generated_features, nuswide_labels, random_labels
from tests.reference.mdll import mdll, z_score
from xmodal._core.work import Work
from xmodal._solvers.label_similarity import similarity_product

pytestmark = pytest.mark.filterwarnings("ignore:n_components=")
THREADS = {"xmodal": 1, "xmodal, 2 threads": 2}


def dense_views(labels, *widths):
    """Dense float64, which every rival takes."""
    image, text = generated_features(labels, *widths).arrays
    return [image.astype(np.float64), text.toarray().astype(np.float64)]


@pytest.fixture(scope="module")
def voc(small):
    if small:
        labels = random_labels(200, 5)
        return dense_views(labels, 30, 20), labels, {"n_components": 4, "max_iter": 2}
    labels = np.load(data_folder() / "voc2007-labels.npz")["train"]
    return dense_views(labels, 512, 399), labels, {"n_components": 100, "max_iter": 20}


@pytest.mark.parametrize("who", ["xmodal", "xmodal, as published", "literal NumPy"])
def test_voc(race, voc, who):
    views, labels, params = voc
    work = "MDLL fit, VOC size: 5,011 × (512 + 399), p = 100, 20 rounds"
    if who == "literal NumPy":
        p, rounds = params.values()
        with threadpool_limits(1):
            problem = (labels.astype(float), p, 100.0, 0.1, rounds)
            race(work, who, lambda: mdll(*map(z_score, views), *problem), rounds=1, warm=False)
        return
    model = xm.MDLL(tol=0) if who == "xmodal" else xm.MDLL.as_published(mu=0.1)
    model.set_params(n_threads=1, **params)
    race(work, who, lambda: model.fit(views, labels), warm=False)
    assert (model.n_components_, model.n_iter_) == tuple(params.values())


@pytest.fixture(scope="module")
def nuswide(small):
    if small:
        labels = random_labels(2000, 5)
        return dense_views(labels, 30, 40), labels, 4
    labels = nuswide_labels(10)
    labels = np.random.default_rng(0).permutation(labels[labels.any(axis=1)])[:40_834]
    return dense_views(labels, 500, 1000), labels, 200


@pytest.mark.parametrize("who", [*THREADS, "ikpls", "cca-zoo"])
def test_nuswide(race, nuswide, who):
    views, labels, p = nuswide
    work = "MDLL fit, NUS-WIDE size: 40,834 × (500 + 1,000), p = 200"
    if who in THREADS:
        race(work, who, lambda: xm.MDLL(p, n_threads=THREADS[who]).fit(views, labels), rounds=5)
        return
    if who == "ikpls":
        # Its algorithm for tall data, with the narrower view as X, which is the faster way round.
        pls = pytest.importorskip("ikpls.numpy").PLS(algorithm=2)
        fit = lambda: pls.fit(*views, p)  # noqa: E731
    else:
        cca = pytest.importorskip("cca_zoo.linear").CCA(p)
        fit = lambda: cca.fit(views)  # noqa: E731
    with threadpool_limits(1):
        race(work, who, fit, rounds=2, warm=False)


@pytest.mark.parametrize("who", [*THREADS, "matrix multiply"])
def test_label_similarity(race, small, who):
    labels = random_labels(500, 20) if small else nuswide_labels()
    points = np.unique(labels[labels.any(axis=1)], axis=0).astype(np.float32)
    n_sets, depth = points.shape
    random = np.random.default_rng(0)
    sums = random.standard_normal((n_sets, 500), np.float32)
    work = "Label-similarity kernel, 18,429 sets × 81 labels × 500 features, float32"
    if who in THREADS:
        race(
            work,
            who,
            lambda: similarity_product(points, sums, Work(THREADS[who])),
            rounds=2,
            warm=False,
        )
        return
    # One square product with the kernel's 2 G² (depth + 500) flops: BLAS at its best.
    side = round((n_sets**2 * (depth + 500)) ** (1 / 3))
    square = random.standard_normal((side, side), np.float32)
    other, out = square.copy(), square.copy()
    with threadpool_limits(1):
        race(work, who, lambda: np.matmul(square, other, out=out), rounds=2, warm=False)
