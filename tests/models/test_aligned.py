"""Views that share their coordinates must not be made worse, or not silently."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import xmodal as xm
from xmodal._core.rows import Rows
from xmodal._solvers.alignment import alignment, are_aligned
from xmodal._solvers.contrastive.algorithm import BLENDS, Tuner
from xmodal._solvers.contrastive.settings import Hyperparameters

pytestmark = pytest.mark.filterwarnings("error:The views are aligned")


def towers(n_rows, width=96, noise=1.0, drift=0.0, seed=0):
    """Two views of one thing, each with an offset of its own. `drift` turns the second."""
    random = np.random.default_rng(seed)
    thing, (a, b) = random.standard_normal((n_rows, width)), random.standard_normal((2, width))
    turned = thing @ (np.eye(width) + drift * random.standard_normal((width, width)) / width**0.5)
    noises = noise * random.standard_normal((2, n_rows, width))
    return xm.Views(image=thing + a / 2 + noises[0], text=turned + b / 2 + noises[1])


def untrained(views, labels=None):
    return np.mean(
        [
            xm.metrics.mean_average_precision(a, b, labels, labels)
            for a, b in (views.arrays, views.arrays[::-1])
        ]
    )


def aligned(*arrays):
    return are_aligned([Rows(array, "X") for array in arrays])


def test_the_statistic_is_a_standard_score_over_rotations():
    a, b = towers(200, 24).arrays
    random = np.random.default_rng(0)
    turns = [np.linalg.svd(random.standard_normal((24, 24))) for _ in range(200)]
    scores = [alignment(a[:40], b[:40] @ u @ v) for u, _, v in turns]
    assert abs(np.mean(scores)) < 0.2 and np.std(scores) == pytest.approx(1, abs=0.15)


def test_what_counts_as_aligned():
    image, text = towers(300).arrays
    assert aligned(image, text) and aligned(image[:3], text[:3])
    assert aligned(1e-9 * image, sparse.csr_array(text * (text > 1)), text)
    assert not aligned(image, text[:, ::-1]) and not aligned(image, text[::-1])
    assert not aligned(image, text, text[:, ::-1]) and not aligned(image, text[:, 1:])
    assert not aligned(image, np.ones_like(text))


@pytest.mark.parametrize("n_rows", [2, 5, 25, 60, 400])
def test_contrastive_is_never_worse_than_no_training(n_rows):
    views = towers(n_rows + 400, noise=1.2)
    model = xm.Contrastive(n_threads=1).fit(views[400:])
    assert model.aligned_ and model.score(views[:400]) > untrained(views[:400]) - 0.005
    if n_rows <= 5:
        image = views["image"]
        assert_allclose(
            model.transform(image, view=0), image / np.linalg.norm(image, axis=1)[:, None]
        )


def test_contrastive_leaves_the_identity_when_pairs_show_how():
    views = towers(700, 24, noise=0.4, drift=1.5)
    model = xm.Contrastive(n_threads=1).fit(views[300:])
    assert model.aligned_ and model.blend_ > 0.3
    assert model.score(views[:300]) > untrained(views[:300]) + 0.2


def test_classes_that_training_never_saw_are_not_forgotten():
    random = np.random.default_rng(0)
    classes = np.arange(800) // 40
    topics = 0.8 * random.standard_normal((20, 96))[classes]
    views = xm.Views([topics + array for array in towers(800).arrays])
    model = xm.Contrastive(n_threads=1).fit(views[:400], classes[:400])
    assert model.score(views[400:], classes[400:]) > untrained(views[400:], classes[400:]) - 0.01


@pytest.mark.parametrize(
    "model",
    [
        xm.baselines.CCA(),
        xm.Contrastive(init="cca", max_iter=0),
        xm.HubCorrected(xm.baselines.CCA()),
        xm.ViewPipeline({0: xm.KernelMap("linear")}, xm.baselines.CCA()),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("n_rows", [5, 60])
def test_other_models_warn_once_at_the_callers_line(model, n_rows):
    with pytest.warns(UserWarning, match=f"{n_rows} items are too few") as caught:
        model.fit(towers(n_rows))
    assert [warning.filename for warning in caught] == [__file__]


def test_the_warning_is_true_and_costs_no_second_fit(monkeypatch):
    views, solve, calls = towers(460), xm.baselines.CCA._solve, []
    monkeypatch.setattr(xm.baselines.CCA, "_solve", lambda *args: calls.append(0) or solve(*args))
    with pytest.warns(UserWarning, match="aligned already"):
        model = xm.baselines.CCA().fit(views[:60])
    assert len(calls) == 1 and model.score(views[60:]) < untrained(views[60:]) - 0.1


def test_a_model_that_needs_labels_is_not_judged_by_pairs():
    classes = np.arange(200) % 4
    topics = 0.5 * np.random.default_rng(1).standard_normal((4, 96))[classes]
    with warnings.catch_warnings(action="error"):
        xm.MDLL().fit([topics + array for array in towers(200).arrays], classes)


def test_no_warning_where_learning_helps_or_the_views_are_not_aligned():
    image, text = towers(60).arrays
    with warnings.catch_warnings(action="error"):
        xm.baselines.CCA().fit(towers(400, 24, noise=0.4, drift=1.5))
        xm.baselines.CCA().fit(towers(200, 24, noise=0.4, drift=2.5))
        xm.baselines.CCA().fit([image, text[:, ::-1]])


class Held:
    """A fold whose held-out groups gain so much at each blend, and nothing clear from hubs."""

    held = SimpleNamespace(labels=None)

    def __init__(self, *gains):
        self.gains = dict(zip(BLENDS, gains, strict=True))

    def scores(self, blend, strengths):
        noise = np.random.default_rng(BLENDS.index(blend)).normal(0, 0.1, (len(strengths), 400))
        return self.gains[blend] + noise - noise.mean(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("gains", "blend", "hubs"),
    [
        ((0, 0.02, 0.097, 0.1, 0.101, 0.1, 0.09), 0.15, 0.7),
        ((0, 0.02, 0.04, 0.06, 0.08, 0.1, 0.09), 0.85, 0.7),
        ((0, 0.005, 0.008, 0, -0.01, -0.02, -0.03), 0, 0),
    ],
)
def test_the_least_blend_that_is_as_good_as_the_best_is_taken(gains, blend, hubs):
    search = Tuner([Held(*gains)], xm.Contrastive()._settings(), True)
    choice = search.hubs(search.blend(Hyperparameters()))
    assert (choice.blend, choice.hubs) == (blend, hubs)
