"""The kernels of contrastive training, against NumPy and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xmodal as xm
from tests.reference import contrastive as reference
from xmodal._core.labels import encode_labels
from xmodal._kernels import load
from xmodal._solvers.contrastive import step
from xmodal._solvers.contrastive.batches import similarities
from xmodal._solvers.contrastive.towers import Tower

both_floats = pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 3e-5), (np.float64, 1e-11)])


def draw(*shapes, dtype=np.float64):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def forward(kernel, features, rows, hidden, weights, dropout=(0.0, 0.0), key=0):
    shapes = (len(rows), len(weights)), (len(rows), weights.shape[1]), len(rows)
    outputs = [np.empty(shape, features.dtype) for shape in shapes]
    kernel.forward(features, rows, hidden, weights, dropout, key, *outputs)
    return outputs


@both_floats
@pytest.mark.parametrize("units", [0, 37])
def test_forward(variant, dtype, tol, units):
    features, hidden, weights = draw((9, 41), (42, units), (42 + units, 70), dtype=dtype)
    rows = np.array([8, 0, 3, 3])
    embeddings = forward(load(variant, "contrastive"), features, rows, hidden, weights)[1]
    assert_allclose(embeddings, reference.embed(features[rows], hidden, weights), atol=tol)


def test_dropout_is_independent_and_keeps_the_mean(variant):
    kernel, rows = load(variant, "contrastive"), np.zeros(400, np.intp)
    arrays = np.ones((1, 100)), rows, np.full((101, 50), 0.01), np.ones((151, 2))
    first, again, other = (forward(kernel, *arrays, (0.2, 0.5), key)[0] for key in (7, 7, 1 << 31))
    assert_array_equal(first, again)
    assert set(first[:, :100].ravel()) == {0, 1.25} and (first[:, 100] == 1).all()
    dropped = first[:, :100] == 0
    assert dropped.mean() == pytest.approx(0.2, abs=0.01)
    assert (first[:, 101:] == 0).mean() == pytest.approx(0.5, abs=0.015)
    assert first[:, 101:].mean() == pytest.approx(1.01, abs=0.03)
    for shifted in (np.roll(dropped, 1, 0), np.roll(dropped, 1, 1), other[:, :100] == 0):
        assert (dropped & shifted).mean() == pytest.approx(0.04, abs=0.005)


@both_floats
@pytest.mark.parametrize("temperature", [0.015, 1.0])
def test_exponentials_and_their_gradient(variant, dtype, tol, temperature):
    kernel = load(variant, "contrastive")
    a, b, targets = draw((5, 3), (77, 3), (5, 77), dtype=dtype)
    a, b = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (a, b))
    b[0], b[1], targets = a[0], -a[0], np.abs(targets)
    values, rows, columns = np.empty_like(targets), np.empty(5, dtype), np.empty(77, dtype)
    matched = kernel.exponentials(a, b, temperature, targets, values, rows, columns)
    scores = a.astype(float) @ b.T / temperature
    exact = np.exp(scores)
    assert matched == pytest.approx((targets * scores).sum(), abs=100 * tol)
    for found, expected in ((values, exact), (rows, exact.sum(1)), (columns, exact.sum(0))):
        assert_allclose(found, expected, rtol=tol)
    kernel.score_gradient(values, 1 / rows, 1 / columns, targets)
    expected = exact / exact.sum(axis=0) + exact / exact.sum(axis=1, keepdims=True) - 2 * targets
    assert_allclose(values, expected, atol=tol)


@both_floats
def test_adam_moves_only_its_rows(variant, dtype, tol):
    weights, inputs, *outputs = draw((9, 35), (20, 9), *[(20, 35)] * 3, dtype=dtype)
    state, scratch = (
        np.stack([weights, 0 * weights, 0 * weights, weights]),
        np.empty((5, 35), dtype),
    )
    for number, gradient in enumerate(outputs, 1):
        load(variant, "contrastive").update(
            inputs, gradient, state, 2, 7, 0.1, 0.3, number, scratch
        )
    expected = reference.adam(weights, [inputs.T @ each for each in outputs], 0.1, 0.3)
    assert_allclose(state[[0, 3], 2:7], np.array(expected)[:, 2:7], atol=max(tol, 1e-6))
    assert_array_equal(state[0, [0, 1, 7, 8]], weights[[0, 1, 7, 8]])


@both_floats
@pytest.mark.parametrize("scale", [1, 1000])
def test_soft_maxima_over_several_tiles(variant, dtype, tol, scale):
    queries, bank = draw((6, 7), (150, 7), dtype=dtype)
    out, tile = np.empty(6), np.empty((6, 70), dtype)
    load(variant, "contrastive").soft_maxima(queries * scale, bank, 0.5, tile, out)
    assert_allclose(out, reference.soft_maxima(scale * queries @ bank.T, 0.5), rtol=tol)


@pytest.mark.parametrize(("n_views", "units", "labelled"), [(2, 0, False), (3, 4, True)])
def test_a_step_follows_the_gradient_of_its_loss(variant, n_views, units, labelled, monkeypatch):
    monkeypatch.setattr(step, "kernel", load(variant, "contrastive"))
    monkeypatch.setattr(step, "TASK_ROWS", 3)
    random = np.random.default_rng(0)
    places = [np.arange(12) // 3, random.permutation(12), np.arange(12) % 7][:n_views]
    labels = (random.random((4, 3)) < 0.5)[places[0]] * (places[0] > 0)[:, None]
    features = draw((4, 3), (12, 5), (7, 2))[:n_views]
    layers = [draw((f.shape[1] + 1, units), (f.shape[1] + 1 + units, 4)) for f in features]
    settings = replace(xm.Contrastive()._settings(), dropout=0, temperature=0.3, label_weight=0.4)
    targets, soft = np.eye(12), ()
    if labelled:
        # An item has one set of labels, so the third view repeats as the first does.
        places[2], features[2] = places[0], features[2][:4]
        targets = 0.6 * targets + 0.4 * reference.label_similarity(labels, 0.7)
        soft = similarities(encode_labels(labels), 0.7)

    def loss():
        embeddings = [reference.embed(f, *w) for f, w in zip(features, layers, strict=True)]
        return reference.loss(embeddings, places, targets, 0.3)

    optimizer = step.Optimizer([Tower(None, None, *each) for each in layers], settings, 12)
    batch = step.PairBatch(features, [np.arange(len(f)) for f in features], places, *soft)
    found = optimizer.step(batch, 1.0, random, lambda tasks: [task() for task in tasks])
    assert found == pytest.approx(loss(), rel=1e-6)
    for side, pair in zip(optimizer.sides, layers, strict=True):
        for state, weights in zip((side.hidden, side.weights), pair, strict=True):
            slopes = np.zeros_like(weights)
            for at in np.ndindex(weights.shape):
                for move, sign in ((1e-6, 1), (-2e-6, -1), (1e-6, 0)):
                    weights[at] += move
                    slopes[at] += sign * loss() / 2e-6
            # After one step, Adam's first moment is a tenth of the gradient.
            assert_allclose(10 * state[1], slopes, atol=1e-6)


def test_backward_through_dropped_units(variant):
    kernel, rows = load(variant, "contrastive"), np.arange(6)
    features, hidden, weights, outer = draw((6, 3), (4, 8), (12, 5), (6, 5))

    def run(hidden):
        return forward(kernel, features, rows, hidden, weights, (0.3, 0.5), 11)

    activations, embeddings, inverse_lengths = run(hidden)
    inner = np.empty((6, 8))
    kernel.backward(embeddings, inverse_lengths, activations, weights, 2, 0.5, outer.copy(), inner)
    move = 1e-6 * np.random.default_rng(1).standard_normal(hidden.shape)
    change = np.vdot(outer, run(hidden + move)[1] - run(hidden - move)[1])
    assert np.vdot(activations[:, :4].T @ inner, move) == pytest.approx(change, rel=1e-5)
