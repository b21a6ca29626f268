import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import xmodal as xm
from tests.samples import paired
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._models import steps

VIEWS, LABELS = paired(noise=2)


@pytest.mark.parametrize("key", ["text", 1])
def test_it_equals_its_steps_run_by_hand(key):
    step, model = xm.KernelMap(n_components=20), xm.SemanticMatching()
    pipeline = xm.ViewPipeline({key: step, "image": PCA(5)}, model).fit(VIEWS, LABELS)
    assert not hasattr(step, "gamma_") and not hasattr(model, "weights_")
    features = [PCA(5).fit_transform(VIEWS["image"]), step.fit_transform(VIEWS["text"])]
    expected = model.fit_transform(features, LABELS)
    assert_allclose(pipeline.transform(VIEWS), expected, atol=1e-6)
    assert pipeline.metric == "dot"
    assert pipeline.transform(VIEWS["image"][:0], view=0).shape == (0, 4)
    assert pipeline.transform(np.float32(VIEWS["image"]), view=0).dtype == np.float32


@pytest.mark.parametrize(("key", "prefix"), [("image", "image"), (0, "0"), (0, "view0")])
def test_grid_search_reaches_every_step(key, prefix):
    pipeline = xm.ViewPipeline({key: xm.KernelMap()}, xm.MDLL())
    grid = {f"{prefix}__gamma": [300, 0.5], "model__sigma": [7]}
    best = GridSearchCV(pipeline, grid, cv=2).fit(VIEWS, LABELS).best_estimator_
    assert best.transformers_["image"].gamma == clone(best).get_params()[f"{key}__gamma"] == 0.5
    assert best.model_.sigma == 7
    assert pipeline.transformers[key].gamma == xm.KernelMap().gamma


def test_a_step_can_be_replaced_without_changing_the_callers_dict():
    steps = {"image": None, "text": PCA()}
    pipeline = xm.ViewPipeline(steps, xm.MDLL())
    pipeline.set_params(image__gamma=3, image=xm.KernelMap(), text="passthrough")
    fitted = pipeline.fit(VIEWS, LABELS).transformers_
    assert list(fitted) == ["image"] and fitted["image"].gamma == 3 and steps["image"] is None
    with pytest.raises(ValueError, match="imgae"):
        pipeline.set_params(imgae__gamma=1)


def test_steps_get_the_labels_and_cannot_change_the_input():
    before = VIEWS["text"].copy()
    steps = {"image": SelectKBest(k=3), "text": StandardScaler(copy=False)}
    pipeline = xm.ViewPipeline(steps, xm.MDLL()).fit(VIEWS, LABELS.argmax(axis=1))
    pipeline.transform(VIEWS)
    assert pipeline.model_.n_features_ == (3, 9)
    assert_array_equal(VIEWS["text"], before)


def test_a_supervised_models_transformers_ignore_unlabelled_rows():
    steps = {"image": xm.KernelMap(n_components=20, scaling="standard"), "text": SelectKBest(k=4)}
    pipeline, y = xm.ViewPipeline(steps, xm.MDLL(pair_weight=0)), LABELS.argmax(axis=1).tolist()
    expected = pipeline.fit(VIEWS[20:], y[20:]).transform(VIEWS)
    found = pipeline.fit(VIEWS, [None] * 20 + y[20:]).transform(VIEWS)
    assert_allclose(found, expected, atol=1e-7)
    assert pipeline.n_unlabelled_ == 20
    # A model that learns from unlabelled pairs still gives SelectKBest only labelled ones.
    using = xm.ViewPipeline(steps, xm.MDLL()).fit(VIEWS, [None] * 20 + y[20:])
    assert_allclose(*(each.transformers_["text"].scores_ for each in (using, pipeline)))


def test_fit_parameters_reach_the_model():
    pipeline = xm.ViewPipeline({}, xm.MPDL(3))
    with pytest.raises(ValueError, match="pace_groups"):
        pipeline.fit(VIEWS, pace_groups=[0, 1])


def test_without_a_model_the_features_are_the_embeddings():
    pipeline = xm.ViewPipeline({"image": PCA(9)}, "passthrough").fit(VIEWS)
    assert_array_equal(pipeline.transform(VIEWS["text"], view=1), VIEWS["text"])
    with pytest.raises(ValueError, match="one width"):
        xm.ViewPipeline({}, "passthrough").fit(VIEWS)


@pytest.mark.parametrize("model", [xm.baselines.CCA(4), xm.SemanticMatching()], ids=str)
def test_large_features_are_never_held(model, monkeypatch):
    monkeypatch.setattr("xmodal._solvers.label_regression.CALIBRATION_ROWS", 500)
    views, labels = paired(60_000)
    step = xm.KernelMap(n_components=64)
    pipeline = xm.ViewPipeline({0: step}, model.set_params(n_threads=1))
    expected = pipeline.fit_transform(views, labels)[0]
    monkeypatch.setattr("xmodal._models.kernel_map.HELD_BYTES", 0)
    tracemalloc.start()
    found = pipeline.fit(views, labels).transform(views["image"], view=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 60_000 * 64 * 8
    assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("transformers", "model", "message"),
    [
        ({"sound": PCA()}, xm.MDLL(), "no view 'sound'"),
        ({"image": PCA(), 0: PCA()}, xm.MDLL(), "one view twice"),
        ({"model": PCA()}, xm.MDLL(), "by its position"),
        ({"image": PCA}, xm.MDLL(), "not a transformer"),
        ([PCA(), PCA()], xm.MDLL(), "must be a dict"),
        ({}, PCA(), "model must be"),
    ],
)
def test_a_bad_pipeline_is_explained(transformers, model, message):
    with pytest.raises(ValueError, match=message):
        xm.ViewPipeline(transformers, model).fit(VIEWS, LABELS)


@pytest.fixture
def routes(monkeypatch, tmp_path):
    """Ways to store a view, of which a transformer is given 40 rows. Reading more at once fails."""
    monkeypatch.setattr(steps, "MOST_VALUES", 0)
    monkeypatch.setattr(steps, "FEWEST_ROWS", 40)
    monkeypatch.setattr(steps, "BLOCK_VALUES", 30)
    monkeypatch.setattr("xmodal._core.rows.BLOCK_ROWS", 25)
    monkeypatch.setattr(steps, "own_copy", lambda rows: rows.load().reshape(40, rows.shape[1]))

    def on_disk(view):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"  # earlier ones may be mapped
        np.save(path, view)
        return np.load(path, "r")

    return [np.asarray, on_disk, da.from_array, lambda view: da.from_array(view, (17, 5))]


@pytest.mark.parametrize("step", [StandardScaler(), MinMaxScaler((-1, 2)), MaxAbsScaler()], ids=str)
def test_scalers_learn_from_all_rows_of_a_large_view(step, routes):
    image = VIEWS["image"] + 1e6 * (np.arange(VIEWS["image"].shape[1]) == 1)
    image[:, 0] = 0.1
    wanted = clone(step).fit(image)
    for store in routes:
        pipeline = xm.ViewPipeline({0: step}, "passthrough").fit([store(image), image])
        assert pipeline.transformers_["view0"].n_samples_seen_ == len(image)
        found = pipeline.transform(store(image), view=0)
        assert hasattr(found, "dask") == hasattr(store(image), "dask")
        assert_allclose(found, wanted.transform(image), atol=1e-8)


def test_other_steps_get_one_sample_with_its_labels_by_every_route(routes):
    labels, found = LABELS * (np.arange(len(LABELS)) % 4 > 0)[:, None], []
    image = np.column_stack([np.arange(len(labels)), VIEWS["image"]])

    def score(X, y):
        assert_array_equal(y, labels[X[:, 0].astype(int)])
        assert y.any(axis=1).all() and X[:, 0].max() > 0.8 * len(labels)
        return X.mean(axis=0)

    for store, y in zip(routes, [labels] * 3 + [da.from_array(labels, 30)], strict=True):
        pipeline = xm.ViewPipeline({0: SelectKBest(score, k=5)}, xm.MDLL())
        pipeline.fit([store(image), VIEWS["text"]], y)
        found.append((pipeline.transformers_["view0"].scores_, pipeline.transform(image, view=0)))
        assert_array_equal(found[-1][0], found[0][0])
        assert_allclose(found[-1][1], found[0][1], atol=1e-7)


def test_sparse_views_stay_sparse_and_their_zeros_do_not_count(monkeypatch):
    tags = sparse.random_array((300, 2000), density=0.005, format="csr", random_state=0)
    blocks = da.from_array(tags.toarray(), (70, -1)).map_blocks(sparse.csr_array)
    monkeypatch.setattr(steps, "MOST_VALUES", 32 * 300)
    monkeypatch.setattr(steps, "FEWEST_ROWS", 10)
    for step in (TruncatedSVD(3, random_state=0), StandardScaler(with_mean=False), MaxAbsScaler()):
        wanted, rows = clone(step).fit_transform(tags), Rows(blocks, "tags")
        features = steps.fit_apply(clone(step), rows, None, None, SERIAL)
        assert features.sparse == sparse.issparse(wanted)
        assert_allclose(np.asarray(features), np.asarray(Rows(wanted, "tags")), atol=1e-12)
    with pytest.raises(ValueError, match="Cannot center sparse"):
        xm.ViewPipeline({0: StandardScaler()}, "passthrough").fit([blocks, blocks])
