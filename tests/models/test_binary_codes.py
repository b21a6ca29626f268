import itertools

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xmodal as xm
from tests.samples import paired
from xmodal._core.labels import encode_labels
from xmodal._core.work import SERIAL
from xmodal._solvers.hashing.coders import RIDGE, SOFTNESS, best_codes, fit_coders
from xmodal._solvers.hashing.labelled import Codebook
from xmodal.baselines import CCA, CVH, MSAE
from xmodal.metrics import mean_average_precision

ALL, MULTI = paired(300, n_labels=5, multilabel=True, noise=2)
TRAIN, TEST = ALL[:150], ALL[150:]
NAMES = np.array(list("abcde"))[MULTI.argmax(axis=1)]


def labelled(y, n_bits=16, model=None):
    codes = xm.BinaryCodes(model or xm.SemanticMatching(), n_bits, gallery="labelled")
    return codes.fit(TRAIN, y[:150])


def test_annealing_is_its_plain_statement_and_beats_the_signs_of_the_real_optimum():
    random = np.random.default_rng(0)
    gram = np.cov(random.standard_normal((9, 12)))
    fields, expected = 0.5 * random.standard_normal((50, 9)), np.zeros((50, 9))
    for soft, i in itertools.product(SOFTNESS, range(9)):
        expected[:, i] = 0
        pull = fields[:, i] - expected @ gram[i]
        expected[:, i] = np.clip(pull / (soft * gram[i, i] + 1e-300), -1, 1)
    assert_array_equal(best_codes(gram, fields.copy()), expected)
    signs = np.sign(np.linalg.solve(gram, fields.T).T)
    assert np.vdot(expected, expected @ gram - 2 * fields) < np.vdot(
        signs, signs @ gram - 2 * fields
    )


def test_the_last_views_coder_is_a_weighted_least_squares_fit_of_the_scores():
    random = np.random.default_rng(0)
    views = [random.dirichlet(np.full(4, spread), 80) for spread in (2, 0.3)]
    first, last = fit_coders(views, 10, random, SERIAL)
    met, centred = first.encode(views[0]), views[0] - views[0].mean(axis=0)
    weights = 1 / ((centred**2).sum(axis=1) + 0.1 * centred.var(axis=0).sum())
    weighted = met * (weights / weights.sum())[:, None]
    assert_allclose(last.gram, met.T @ weighted + RIDGE * np.eye(10))
    assert_allclose(np.corrcoef(last.weights.flat, (views[0].T @ weighted).flat)[0, 1], 1)


@pytest.mark.parametrize("y", [NAMES, MULTI[:, :4]], ids=["one label", "several"])
def test_a_query_flips_its_best_bit_until_its_expected_ap_stops_rising(y):
    labels, random = encode_labels(y[:60]), np.random.default_rng(0)
    book = Codebook.fit(labels, 7, random, SERIAL)
    index, sets = labels.index[labels.index >= 0], labels.sets.toarray()
    gallery, relevant = book.code_sets(labels)[index], (sets @ sets.T)[:, index]

    def expected_ap(code, chances):
        distances = (code != gallery).sum(axis=1)
        nearer, tied = distances[:, None] < distances, distances[:, None] == distances
        size, hits = tied.sum(axis=0), relevant @ (tied + 0.0)
        precisions = np.zeros(relevant.shape)
        for place in range(size.max()):  # each place among the tied items is as likely
            found = relevant @ (nearer + 0.0) + 1 + place * (hits - 1) / np.maximum(size - 1, 1)
            precisions += (place < size) / size * found / (nearer.sum(axis=0) + place + 1)
        return chances @ ((precisions * relevant).sum(axis=1) / relevant.sum(axis=1))

    posteriors = random.dirichlet(np.ones(sets.shape[1]), 6)
    starts, expected = best_codes(book._gram, book._fields(posteriors)), []
    for p, code in zip(posteriors, starts, strict=True):
        chances = sets @ p if y.ndim == 1 else np.where(sets, p, 1 - p).prod(axis=1)
        while True:
            trials = code * (1 - 2 * np.eye(8, 7, -1))
            values = np.round([expected_ap(trial, chances) for trial in trials], 11)
            if not values.argmax():
                break
            code = trials[values.argmax()]
        expected.append(code)
    assert (expected != starts).any()
    assert_array_equal(book.code_queries(posteriors), expected)


@pytest.mark.parametrize(
    "model", [CCA(4), xm.SemanticMatching(), CVH(), MSAE(6, n_hidden=16, max_iter=40)], ids=str
)
def test_long_codes_keep_nearly_all_of_the_map_under_every_metric(model):
    real = clone(model).fit(TRAIN, MULTI[:150]).score(TEST, MULTI[150:])
    short, long = (xm.BinaryCodes(model, n).fit(TRAIN, MULTI[:150]) for n in (2, 96))
    assert long.score(TEST, MULTI[150:]) > max(real - 0.03, short.score(TEST, MULTI[150:]))


@pytest.mark.parametrize("gallery", ["features", "labelled"])
@pytest.mark.parametrize("n_bits", [1, 13, 200])
def test_any_length_and_its_packed_bytes(n_bits, gallery):
    faiss = pytest.importorskip("faiss")
    model = xm.BinaryCodes(xm.MDLL(), n_bits, gallery=gallery).fit(TRAIN, NAMES[:150])
    known = {"labels": NAMES[150:]} if gallery == "labelled" else {}
    queries, items = model.transform(TEST["image"], 0), model.transform(TEST["text"], 1, **known)
    assert items.shape == (150, n_bits) and set(items.flat) == {-1, 1}
    index = faiss.IndexBinaryFlat(8 * -(-n_bits // 8))
    index.add(model.packed(TEST["text"], "text", **known))
    distances = index.search(model.packed(TEST["image"], "image"), 99)[0]
    assert_array_equal(distances, xm.Index(items, model.metric).search(queries, 99)[0])


@pytest.mark.parametrize("y", [NAMES, MULTI], ids=["one label", "several"])
@pytest.mark.parametrize("inner", [xm.SemanticMatching(), CCA(), xm.AutoModel(0.1)], ids=str)
def test_a_gallery_coded_from_labels_is_ranked_better(y, inner):
    model = labelled(y, 32, inner)
    plain = xm.BinaryCodes(model.model_, 32, prefit=True).fit(TRAIN)
    sides = {"query_labels": y[150:], "gallery_labels": y[:150], "metric": "hamming"}
    known = model.transform(TEST)[0], model.transform(TRAIN, labels=y[:150])[1]
    unknown = plain.transform(TEST)[0], plain.transform(TRAIN)[1]
    assert mean_average_precision(*known, **sides) > mean_average_precision(*unknown, **sides)


def test_labels_are_matched_by_name_and_rows_without_any_use_their_features():
    model, text = labelled(NAMES), TEST["text"][:4]
    words = model.transform(TRAIN["text"], 1, labels=NAMES[:150])
    assert len(np.unique(words, axis=0)) == 5
    codes = model.transform(text, 1, labels=["d", None, "b", "d"])
    assert_array_equal(codes[[0, 2, 3]], words[[list(NAMES).index(name) for name in "dbd"]])
    assert_array_equal(codes[1], model.transform(text, 1)[1])
    both = model.transform(text[0], 1, labels=[{"b", "d"}])[0]
    assert (both == codes[0])[codes[0] == codes[2]].all()


def test_an_item_is_coded_from_the_labels_of_all_its_rows():
    model, photos = labelled(NAMES), TEST["image"][:2]
    expected = model.transform(photos, 0, labels=[{"a", "c"}, {"b"}])[[0, 1, 0, 1]]
    view, known = xm.Repeated(photos, [0, 1, 0, 1]), ["a", None, "c", "b"]
    assert_array_equal(model.transform(view, 0, labels=known), expected)
    assert_array_equal(model.packed(view, 0, labels=known), np.packbits(expected > 0, axis=1))


def test_a_fitted_model_without_probabilities_is_not_fitted_again(tmp_path):
    inner = CCA(4).fit(TEST)
    model = xm.BinaryCodes(inner, 16, gallery="labelled", prefit=True).fit(TRAIN, MULTI[:150])
    assert_array_equal(model.model_.weights_[0], inner.weights_[0])
    xm.save(model, tmp_path / "codes.xmodal")
    known = {"gallery": TRAIN, "gallery_labels": MULTI[:150]}
    reports = [
        xm.evaluate(each, TEST, MULTI[150:], **known)
        for each in (xm.load(tmp_path / "codes.xmodal"), inner)
    ]
    assert reports[0].mean_map > reports[1].mean_map + 0.05
    with pytest.raises(ValueError, match="pace_groups cannot be passed on"):
        model.fit(TRAIN, MULTI[:150], pace_groups=NAMES[:150])


def test_what_cannot_be_coded_is_refused():
    for n_bits in (0, -8, 2.5, "16", None, True, 10**6):
        with pytest.raises(ValueError, match="n_bits must be"):
            xm.BinaryCodes(CCA(), n_bits).fit(TRAIN)
    with pytest.raises(ValueError, match="model must be a model"):
        xm.BinaryCodes(CCA).fit(TRAIN)
    with pytest.raises(ValueError, match="needs labels"):
        xm.BinaryCodes(CCA(), gallery="labelled").fit(TRAIN)
    with pytest.raises(ValueError, match='gallery="labelled"'):
        xm.BinaryCodes(CCA()).fit(TRAIN).transform(TRAIN, labels=NAMES[:150])
    with pytest.raises(ValueError, match=r"\['z'\], which no training row had"):
        labelled(NAMES).transform(TEST[:2], labels=["a", "z"])
    with pytest.raises(ValueError, match=r"\[5\], which no training row had"):
        labelled(np.c_[MULTI, np.zeros(300)]).transform(TEST[:6], labels=np.eye(6))
    with pytest.raises(ValueError, match="labels has 3 rows"):
        labelled(NAMES).transform(TEST[:2], labels=NAMES[:3])
    other = xm.BinaryCodes(labelled(NAMES).model_, gallery="labelled", prefit=True)
    with pytest.raises(ValueError, match="labels that the model was fitted with"):
        other.fit(TRAIN, MULTI[:150])


def test_a_fitted_model_is_kept_through_cloning():
    inner = CCA(3).fit(TEST)
    model = clone(xm.BinaryCodes(inner, 8, prefit=True)).fit(TRAIN.arrays)
    assert model.view_names_ == TRAIN.names
    assert_array_equal(model.model_.weights_[0], inner.weights_[0])


def test_real_queries_follow_the_scores_better_than_codes_do():
    model = xm.BinaryCodes(CCA(), 12).fit(TRAIN)
    image, text = (e / np.linalg.norm(e, axis=1)[:, None] for e in model.model_.transform(TEST))
    (codes, items), real = model.transform(TEST), model.real_queries(TEST["image"], "image")
    fits = [np.corrcoef((q @ items.T).flat, (image @ text.T).flat)[0, 1] for q in (codes, real)]
    assert 0.7 < fits[0] < fits[1] - 0.02
    model, sides = labelled(MULTI), (MULTI[150:], MULTI[:150])
    items, queries = model.transform(TRAIN["text"], 1, labels=MULTI[:150]), TEST["image"]
    found = mean_average_precision(model.real_queries(queries, 0), items, *sides, metric="dot")
    expected = mean_average_precision(model.transform(queries, 0), items, *sides, metric="dot")
    assert_allclose(found, expected, atol=0.03)


@pytest.mark.parametrize("gallery", ["features", "labelled"])
def test_three_views_on_dask(gallery):
    views, labels = paired(120, (12, 9, 7))
    model = xm.BinaryCodes(xm.SemanticMatching(), 16, gallery=gallery)
    expected = clone(model).fit(views, labels).transform(views)
    chunked = [da.from_array(array, (60, -1)) for array in views.arrays]
    found = model.fit(chunked, labels).transform(chunked)
    assert all(isinstance(codes, da.Array) for codes in found)
    assert np.mean(np.array(found) == expected) > 0.98
    assert model.score(views.arrays, labels) > 0.9
