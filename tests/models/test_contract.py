"""What every model promises. A new model joins by being exported."""

import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import xmodal as xm
from tests.samples import paired
from xmodal._core import threads

MODELS = {
    "MDLL": xm.MDLL(),
    "MDLL.as_published": xm.MDLL.as_published(n_components=3, max_iter=3),
    "MPDL": xm.MPDL(),
    "MPDL.as_published": xm.MPDL.as_published(n_components=6),
    "Contrastive": xm.Contrastive(max_iter=2),
    "HubCorrected": xm.HubCorrected(xm.MDLL()),
    "SemanticMatching": xm.SemanticMatching(),
    "ViewPipeline": xm.ViewPipeline({0: xm.KernelMap(random_state=0)}, xm.MDLL()),
    "AutoModel": xm.AutoModel(time_limit=600),
    **{name: getattr(xm.baselines, name)() for name in xm.baselines.__all__},
    "CMLSSH": xm.baselines.CMLSSH(n_directions=1, n_negatives=1200),
    "MSAE": xm.baselines.MSAE(8, n_hidden=16, max_iter=30),
    "BinaryCodes": xm.BinaryCodes(xm.MDLL(max_iter=3), 24),
    "BinaryCodes, labelled": xm.BinaryCodes(xm.SemanticMatching(), 16, gallery="labelled"),
}
SUPERVISED = [
    name for name, model in MODELS.items() if model.__sklearn_tags__().target_tags.required
]
VIEWS, ONE_HOT = paired(90)
IMAGE, TEXT = VIEWS.arrays
CLASSES = ONE_HOT.argmax(axis=1)

every_model = pytest.mark.parametrize("name", MODELS)
supervised_models = pytest.mark.parametrize("name", SUPERVISED)


def new(name, **params):
    model = clone(MODELS[name])
    params = {"random_state": 0, "n_threads": 1} | params
    own = {key: key.rpartition("__")[2] for key in model.get_params()}
    return model.set_params(**{key: params[last] for key, last in own.items() if last in params})


@cache
def fitted(name):
    return new(name).fit(VIEWS, CLASSES)


def scores(model, views):
    """What retrieval sees of a model, whatever the signs and order of its components."""
    image, text = (np.asarray(e, np.float64) for e in model.transform(views))
    if model.metric == "euclidean":
        return -np.linalg.norm(image[:, None] - text, axis=2)
    if model.metric == "cosine":
        image, text = (
            e / (np.linalg.norm(e, axis=1, keepdims=True) + 1e-300) for e in (image, text)
        )
    return image @ text.T


def assert_ranks_alike(model, views, other, other_views):
    agreement = np.corrcoef(scores(model, views).ravel(), scores(other, other_views).ravel())[0, 1]
    assert agreement > 0.99


@every_model
def test_retrieves_far_above_chance(name):
    views, labels = paired(240, multilabel=True)
    model = new(name).fit(views[:160], labels[:160])
    report = xm.evaluate(model, views[160:], labels[160:])
    both = report["image", "text"], report["text", "image"]
    assert all(direction.map > direction.chance + 0.1 for direction in both)
    assert model.score(views[160:], labels[160:]) == pytest.approx(np.mean([d.map for d in both]))
    assert model.metric in ("cosine", "dot", "euclidean", "hamming")
    assert 0 < model.score(views[160:]) <= 1


@every_model
def test_a_few_rows_embed_as_in_a_larger_call(name):
    model = fitted(name)
    images, texts = model.transform(VIEWS)
    assert images.shape == texts.shape and len(images) == len(VIEWS)
    close = {"atol": 1e-6 * np.abs(images).max(), "rtol": 0}
    assert_allclose(model.transform(IMAGE[:7], view="image"), images[:7], **close)
    assert_allclose(model.transform(TEXT[3:4], view=1), texts[3:4], **close)
    assert_allclose(model.transform(TEXT[3], view="text"), texts[3:4], **close)
    assert model.transform(TEXT[:0], view=1).shape == (0, texts.shape[1])
    assert_array_equal(model.transform({"text": TEXT, "image": IMAGE})[0], images)


@every_model
def test_two_views_of_equal_width_in_a_list(name):
    views = [IMAGE[:, :9], TEXT]
    assert [len(e) for e in new(name).fit(views, CLASSES).transform(views)] == [90, 90]


@every_model
def test_clone_pickle_and_save(name, tmp_path):
    model = fitted(name)
    with pytest.raises(NotFittedError):
        clone(model).transform(VIEWS)
    xm.save(model, tmp_path / "model.xmodal")
    for copy in (pickle.loads(pickle.dumps(model)), xm.load(tmp_path / "model.xmodal")):
        assert type(copy) is type(model) and repr(copy) == repr(model)
        assert_array_equal(copy.transform(VIEWS), model.transform(VIEWS))


@every_model
def test_one_seed_gives_one_result_on_any_number_of_threads(name, monkeypatch):
    for module in [m for key, m in sys.modules.items() if key.startswith("xmodal._")]:
        if "BLOCK_ROWS" in vars(module):
            monkeypatch.setattr(module, "BLOCK_ROWS", 16)
    monkeypatch.setattr(threads, "ThreadPoolExecutor", pools := Mock(wraps=ThreadPoolExecutor))
    expected = new(name).fit(VIEWS, CLASSES).transform(VIEWS)
    pools.reset_mock()
    model = new(name, n_threads=3).fit(VIEWS, CLASSES)
    assert any(call.args == (3,) for call in pools.call_args_list)
    with ThreadPoolExecutor(2) as pool:
        for embeddings in pool.map(model.transform, [VIEWS] * 4):
            assert_array_equal(embeddings, expected)


@every_model
def test_grid_search_splits_rows(name):
    search = GridSearchCV(new(name), {}, cv=2, error_score="raise").fit(VIEWS[:30], CLASSES[:30])
    assert 0 < search.best_score_ <= 1
    assert xm.evaluate(search, VIEWS, CLASSES)[0, 1].map > 0


@every_model
def test_constant_columns_unused_labels_and_zero_rows(name):
    image, text = np.c_[IMAGE, np.full(90, 0.1)], np.c_[TEXT, np.zeros(90)]
    image[0], text[1] = np.r_[np.zeros(12), 0.1], 0
    model = new(name).fit([image, text], np.c_[ONE_HOT, np.zeros(90)])
    text[:, -1], image[2] = 1, 0
    assert np.isfinite(model.transform([image, text])).all()
    assert model.score([image, text], CLASSES) > 0.4


@every_model
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_located(name, value):
    text = TEXT.copy()
    text[41, 5] = value
    with pytest.raises(ValueError, match=r"'text'.*row 41, column 5"):
        new(name).fit({"image": IMAGE, "text": text}, CLASSES)
    with pytest.raises(ValueError, match=r"'text'.*row 41, column 5"):
        fitted(name).transform(sparse.csr_array(text), view="text")


@every_model
def test_wrong_shapes_name_the_likely_cause(name):
    with pytest.raises(ValueError, match=r"90 × 12.*89 × 9"):
        new(name).fit([IMAGE, TEXT[1:]], CLASSES)
    with pytest.raises(ValueError, match="transposed"):
        new(name).fit([IMAGE, TEXT.T], CLASSES)
    with pytest.raises(ValueError, match="wrong view"):
        fitted(name).transform(TEXT, view="image")
    with pytest.raises(ValueError, match="no view 'sound'"):
        fitted(name).transform(TEXT, view="sound")
    with pytest.raises(ValueError, match="which view"):
        fitted(name).transform(TEXT)


@every_model
def test_a_failed_fit_keeps_the_earlier_model(name):
    model = pickle.loads(pickle.dumps(fitted(name)))
    with pytest.raises(ValueError, match="NaN"):
        model.fit([IMAGE, TEXT * np.nan], CLASSES)
    assert_array_equal(model.transform(VIEWS), fitted(name).transform(VIEWS))


@every_model
def test_five_rows_of_fifty_features(name):
    views, labels = paired(5, (50, 50), 2)
    assert np.isfinite(new(name).fit(views, labels).transform(views)).all()


@every_model
def test_read_only_fortran_float32_stays_float32_and_unchanged(name, tmp_path):
    np.save(tmp_path / "image.npy", IMAGE.astype(np.float32))
    text = np.asfortranarray(TEXT, np.float32)
    text.flags.writeable = False
    views = [np.load(tmp_path / "image.npy", mmap_mode="r"), text]
    model = new(name).fit(views, CLASSES)
    assert [e.dtype for e in model.transform(views)] == [np.float32] * 2
    assert_ranks_alike(model, views, fitted(name), VIEWS)


@every_model
def test_counts_booleans_and_sparse_formats_give_the_dense_result(name):
    counts, tags = np.clip(40 * IMAGE, 0, 255).astype(np.uint8), TEXT > 1
    floats = [counts.astype(float), tags.astype(float)]
    expected = new(name).fit(floats, CLASSES)
    assert_ranks_alike(new(name).fit([counts, tags], CLASSES), [counts, tags], expected, floats)

    unsorted = sparse.csr_array(counts[:, ::-1])
    unsorted = sparse.csr_array(
        (unsorted.data, 11 - unsorted.indices.astype(np.int64), unsorted.indptr.astype(np.int64)),
        shape=counts.shape,
    )
    order = unsorted.indices.copy()
    model = new(name).fit([unsorted, sparse.coo_matrix(tags)], CLASSES)
    assert_ranks_alike(model, [sparse.csc_array(counts), sparse.csr_matrix(tags)], expected, floats)
    assert_array_equal(unsorted.indices, order)
    assert_array_equal(floats[0], counts)


@pytest.mark.parametrize("name", ["MDLL", "MDLL.as_published", "MPDL", "SemanticMatching", "CCA"])
def test_a_large_vocabulary_is_never_made_dense(name):
    words = np.random.default_rng(0).integers(50_000, size=6000)
    tags = sparse.csr_array((np.ones(6000), (np.arange(6000) // 10, words)), shape=(600, 50_000))
    views, labels = paired(600)
    tracemalloc.start()
    model = new(name).fit([views["image"], tags], labels)
    embedded = model.transform(tags, view=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 600 * 50_000 and np.isfinite(embedded).all()


@every_model
def test_scale_does_not_matter(name):
    views = [IMAGE * 1e-6, TEXT * 1e6]
    assert_ranks_alike(new(name).fit(views, CLASSES), views, fitted(name), VIEWS)


@every_model
def test_float32_far_from_the_origin(name):
    far = (1e4 + 1e-2 * IMAGE).astype(np.float32)
    views, centred = ([image, TEXT.astype(np.float32)] for image in (far, far - np.float32(1e4)))
    assert_ranks_alike(
        new(name).fit(views, CLASSES), views, new(name).fit(centred, CLASSES), centred
    )


@every_model
def test_data_frames_keep_their_columns(name):
    frame = pd.DataFrame(TEXT, columns=list("abcdefghi"))
    model = new(name).fit({"image": pd.DataFrame(IMAGE), "text": frame}, pd.Series(CLASSES))
    assert_allclose(scores(model, [IMAGE, frame]), scores(fitted(name), VIEWS), atol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[list("bacdefghi")], view="text")


@supervised_models
def test_every_form_of_labels_gives_one_model(name):
    names = np.array(["art", "biology", "music", "sport"])[CLASSES]
    for y in (
        CLASSES + 1,
        names.tolist(),
        CLASSES[:, None],
        ONE_HOT,
        2 * ONE_HOT - 1,
        sparse.csr_array(ONE_HOT),
        [{label} for label in names],
    ):
        assert_allclose(
            scores(new(name).fit(VIEWS, y), VIEWS), scores(fitted(name), VIEWS), atol=1e-8
        )


@supervised_models
def test_rows_with_no_label_are_left_out_and_counted(name):
    views = [np.r_[IMAGE[:10] + 5, IMAGE], np.r_[TEXT[10:20] * 3, TEXT]]
    model = new(name, pair_weight=0).fit(views, np.r_[np.zeros((10, 4)), ONE_HOT])
    assert model.n_unlabelled_ == 10
    assert_allclose(scores(model, VIEWS), scores(fitted(name), VIEWS), atol=1e-6)


@supervised_models
def test_labels_that_cannot_teach_are_refused(name):
    with pytest.raises(ValueError, match="needs labels"):
        new(name).fit(VIEWS)
    with pytest.raises(ValueError, match="same labels"):
        new(name).fit(VIEWS, np.ones(90))
    with pytest.raises(ValueError, match="89 rows"):
        new(name).fit(VIEWS, CLASSES[1:])
