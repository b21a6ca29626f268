"""LCMH, CMLSSH and MSAE, against plain statements of their definitions."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.spatial.distance import cdist

from tests.samples import paired
from xmodal import Repeated
from xmodal.baselines import CMLSSH, LCMH, MSAE
from xmodal.baselines._msae import DECAY, forward, gradients

VIEWS, _ = paired(121, noise=1)


def coordinates(model):
    parts = zip(VIEWS.arrays, model.means_, model.weights_, strict=True)
    return [(array - mean) @ weights for array, mean, weights in parts]


def test_lcmh_takes_the_least_eigenvectors_and_cuts_them_in_half():
    model, sides = LCMH(5, n_clusters=10, n_neighbors=3, sigma=2).fit(VIEWS), []
    for points, centroids in zip(coordinates(model), model.centroids_, strict=True):
        squares = cdist(points, centroids, "sqeuclidean")
        means = [points[squares.argmin(axis=1) == i].mean(axis=0) for i in range(len(centroids))]
        assert_allclose(centroids, means)
        near = np.exp(-squares / (2 * squares.min(axis=1).mean()))
        near *= squares.argsort().argsort() < 3
        sides.append(near / near.sum(axis=1, keepdims=True))
    joined, weights = np.hstack([sides[0], -sides[1]]), np.vstack(model.projections_)
    values = np.linalg.svd(joined @ null_space(np.ones((1, len(weights)))), compute_uv=False)
    assert_allclose(weights.T @ weights, np.eye(5), atol=1e-9)
    assert_allclose(np.linalg.norm(joined @ weights, axis=0), values[::-1][:5], rtol=1e-5)
    assert_allclose(np.sum(model.transform(VIEWS), axis=1), -1)


def test_lcmh_loses_no_centroid_to_a_repeated_photo():
    owner = np.arange(121) % 12
    model = LCMH(4, n_clusters=10).fit([Repeated(VIEWS["image"][:12], owner), VIEWS["text"]])
    assert len(model.centroids_[0]) == 10


def test_cmlssh_weighs_each_bit_by_its_agreement_under_the_boosted_weights():
    model = CMLSSH(4, n_negatives=2420).fit(VIEWS)
    image, text = model.transform(VIEWS)
    similar = 2 * np.eye(121) - 1
    weights = np.where(similar > 0, 120.0, 1.0)  # all the other pairs stand in for the random ones
    for bit, alpha in enumerate(model.alphas_):
        agree = similar * np.outer(image[:, bit], text[:, bit])
        assert alpha > 0.1
        assert_allclose(np.average(agree, weights=weights), np.tanh(alpha), atol=0.04)
        weights *= np.exp(-alpha * agree)
    assert np.abs(np.corrcoef(image.T) - np.eye(4)).max() < 0.8


def test_msae_gradients_are_those_of_its_objective():
    random = np.random.default_rng(0)
    stack = [random.standard_normal(shape) for shape in ((5, 3), (4, 2), (3, 3), (4, 4))]
    rows, targets = random.standard_normal((6, 4)), random.random((6, 2))

    def objective(stack):
        outputs = forward(stack, rows, linear=True)
        decay = DECAY / 2 * sum((layer[:-1] ** 2).sum() for layer in stack)
        distance = ((outputs[2] - targets) ** 2).sum(axis=1).mean() / 2
        return 0.3 * ((outputs[-1] - rows) ** 2).mean() + distance + decay

    steps = [1e-6 * random.standard_normal(layer.shape) for layer in stack]
    ends = [objective([a + s * b for a, b in zip(stack, steps, strict=True)]) for s in (1, -1)]
    slope = sum(map(np.vdot, gradients(stack, rows, True, targets, 0.3), steps))
    assert_allclose(slope, (ends[0] - ends[1]) / 2, rtol=1e-6)


def test_msae_draws_pairs_together():
    distances = cdist(*MSAE(4, n_hidden=16, max_iter=80).fit_transform(VIEWS))
    assert distances.diagonal().mean() < 0.5 * distances.mean()
