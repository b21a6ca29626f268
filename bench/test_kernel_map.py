"""Kernel features beside scikit-learn's, and SemanticMatching at the size of NUS-WIDE."""

import numpy as np
import pytest
from sklearn.kernel_approximation import Nystroem
from threadpoolctl import threadpool_limits

import xmodal as xm
from bench.data import generated_features, nuswide_labels, random_labels

THREADS = {"xmodal": 1, "xmodal, 2 threads": 2}


def histograms(n_rows):
    return generated_features(random_labels(n_rows, 10))["image"]


@pytest.mark.parametrize("kernel", ["chi2", "rbf"])
@pytest.mark.parametrize("who", [*THREADS, "scikit-learn"])
def test_kernel_map(race, small, kernel, who):
    n_rows, count = (500, 64) if small else (10_000, 1024)
    X = histograms(n_rows)
    model = xm.KernelMap(kernel, count, n_threads=THREADS.get(who, 1))
    if who == "scikit-learn":
        model = Nystroem(kernel, gamma=model.fit(X).gamma_, n_components=count, random_state=0)
    work = f"KernelMap, {kernel}, {n_rows:,} × 500, {count:,} landmarks"
    with threadpool_limits(1):
        features = race(work, who, lambda: model.fit_transform(X), warm=False)
    lengths = np.linalg.norm(features, axis=1)  # the exact kernel's diagonal is 1
    assert lengths.max() == pytest.approx(1, abs=0.01) and lengths.mean() > 0.3


@pytest.mark.parametrize("who", THREADS)
def test_semantic_matching(race, small, who):
    labels = random_labels(600, 10) if small else nuswide_labels()
    views = generated_features(labels, *((50, 100) if small else ()))
    model = xm.SemanticMatching(n_threads=THREADS[who])
    work = f"SemanticMatching fit, {len(labels):,} pairs, {labels.shape[1]} labels"
    race(work, who, lambda: model.fit(views, labels), rounds=2, warm=False)
    assert model.score(views[:500], labels[:500]) > 0.5
