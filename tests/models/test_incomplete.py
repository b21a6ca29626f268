"""Items that lack a view or a label, and batches that follow a model's use."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import xmodal as xm
from tests.models.test_contract import MODELS, new, scores
from tests.models.test_routes import BATCHED, stored
from tests.samples import paired
from xmodal._core.labels import encode_labels
from xmodal._solvers import wide
from xmodal._solvers.mdll import sample
from xmodal._solvers.mdll.balance import HeldTerms, choose_weights

ALL, ONE_HOT = paired(500, (20, 16), 5, noise=4.0)
VIEWS, TEST = ALL[:300], ALL[300:]
CLASSES, TEST_CLASSES = np.split(ONE_HOT.argmax(axis=1), [300])
ROWS = np.arange(300)
#: Twelve pairs; the other items have one view each.
MASKS = [(ROWS < 12) | (side == ROWS % 2) for side in range(2)]
TAUGHT = ["MDLL", "MDLL.as_published", "MLCCA", "LCFS", "LGCFL"]


def with_gaps(views=VIEWS, masks=MASKS):
    return xm.Views([xm.Partial(v[m], m) for v, m in zip(views.arrays, masks, strict=True)])


def few(count):
    return np.where((ROWS % (300 // count) == 0)[:, None], ONE_HOT[:300], 0)


def assert_same(model, other, views=TEST):
    assert_allclose(scores(model, views), scores(other, views), atol=1e-5)


@pytest.mark.parametrize("name", [n for n in MODELS if MODELS[n].capabilities.labels == "ignored"])
def test_a_model_without_labels_uses_the_complete_pairs_and_counts_the_rest(name):
    masks = [ROWS % 3 > 0, ROWS < 120]
    model = new(name).fit(with_gaps(masks=masks))
    assert model.n_incomplete_ == 220
    assert_same(model, new(name).fit(VIEWS[masks[0] & masks[1]]))


@pytest.mark.parametrize("name", TAUGHT)
def test_labelled_items_with_one_view_teach(name):
    def score(views, y):
        return new(name).fit(views, y).score(TEST, TEST_CLASSES)

    taught = score(with_gaps(), CLASSES)
    assert taught > score(VIEWS[:12], CLASSES[:12]) + 0.1
    assert taught > score(VIEWS, CLASSES) - 0.08


def test_views_with_no_pair_at_all_meet_through_their_labels():
    # One view mostly has the first classes, and the other the last.
    image = (CLASSES < 2) ^ (ROWS % 6 == 0)
    views = with_gaps(masks=[image, ~image])
    model, whole = xm.MDLL().fit(views, CLASSES), xm.MDLL().fit(VIEWS, CLASSES)
    assert model.score(TEST, TEST_CLASSES) > whole.score(TEST, TEST_CLASSES) - 0.12
    for view, mean, truth in zip(views.arrays, model.means_, whole.means_, strict=True):
        assert np.linalg.norm(mean - truth) < 0.6 * np.linalg.norm(view.data.mean(axis=0) - truth)
    with pytest.raises(ValueError, match="every view, but 0 of the 300"):
        xm.baselines.CCA().fit(views)
    with pytest.raises(ValueError, match="'view1' has 0 rows to learn from"):
        xm.MDLL().fit(views, ONE_HOT[:300] * image[:, None])


@pytest.mark.parametrize(
    ("name", "masks", "y"),
    [
        ("MDLL", MASKS, CLASSES),
        ("LCFS", MASKS, CLASSES),
        ("CCA", [ROWS % 3 > 0, ROWS < 200], CLASSES),
        ("MDLL", [ROWS >= 0, ROWS >= 0], few(60)),
        ("MDLL", [ROWS % 7 > 0, ROWS < 250], few(100)),
        ("MDLL", [ROWS % 10 > 0, ROWS % 10 != 5], few(60)),  # no pair has a label
    ],
)
def test_incomplete_data_gives_one_model_by_every_route(name, masks, y, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 50)
    views = with_gaps(masks=masks)
    expected = new(name).fit(views, y)
    for route in ("disk", "dask", "sparse"):
        image, text = (stored(route, [view.data] * 2, (9, 70)) for view in views.arrays)
        with image as a, text as b:
            held = [xm.Partial(a[0], masks[0]), xm.Partial(b[1], masks[1])]
            assert_same(new(name).fit(held, y), expected)
    batched = new(name)
    for rows in np.split(ROWS, [1, 13, 14, 260]):
        batched.partial_fit(views[rows], y[rows])
    assert_same(batched, expected)
    assert batched.n_incomplete_ == expected.n_incomplete_ == np.sum(~(masks[0] & masks[1]))
    assert batched.n_unlabelled_ == expected.n_unlabelled_


@pytest.mark.parametrize("most_rows", [4000, 10], ids=["span of the rows", "truncated"])
@pytest.mark.parametrize(("masks", "y"), [(MASKS, CLASSES), ([ROWS >= 0] * 2, few(60))])
def test_wide_views_with_gaps_or_few_labels(masks, y, most_rows, monkeypatch):
    expected = xm.MDLL().fit(with_gaps(masks=masks), y).score(TEST, TEST_CLASSES)
    monkeypatch.setattr(wide, "MAX_FEATURES", 18)
    monkeypatch.setattr(wide, "MAX_ROWS", most_rows)
    for form in (sparse.csr_array, lambda x: da.from_array(x, (100, -1))):
        image, text = with_gaps(masks=masks).arrays
        model = xm.MDLL().fit([xm.Partial(form(image.data), image.present), text], y)
        assert model.score(TEST, TEST_CLASSES) == pytest.approx(expected, abs=0.01)


def test_mpdl_reports_on_every_row():
    masks = [ROWS % 3 > 0, ROWS < 120]
    model = xm.MPDL(4, max_iter=12).fit(with_gaps(masks=masks), pace_groups=CLASSES)
    assert np.array_equal(model.selected_, masks[0] & masks[1])


def test_labels_never_make_mdll_worse_than_no_labels():
    none = xm.baselines.CCA().fit(VIEWS).score(TEST, TEST_CLASSES)
    models = [xm.MDLL().fit(VIEWS, few(count)) for count in (6, 15, 50, 150)]
    maps = [model.score(TEST, TEST_CLASSES) for model in models]
    assert min(maps) > none - 0.005 and maps[-1] > none + 0.03
    assert models[0].pair_weight_ > 0.8 and models[-1].pair_weight_ < 0.3
    assert models[1].n_unlabelled_ == 285
    assert models[1].label_projection_.shape == (5, models[1].n_components_)
    dropped = xm.MDLL(pair_weight=0).fit(VIEWS, few(15))
    assert dropped.score(TEST, TEST_CLASSES) < none - 0.05


def test_validation_overrules_the_prior():
    noise = list(np.random.default_rng(0).standard_normal((2, 300, 5)))
    right = [ONE_HOT[:300] + rows / 2 for rows in noise]
    assert_allclose(choose_weights([], 7, 0.5, None), [0.5, 0.25, 0.25])
    for best in range(3):
        terms = [right if term == best else noise for term in range(3)]
        fold = HeldTerms(terms, encode_labels(CLASSES))
        assert choose_weights([fold], 7, 0.5, None)[best] > 0.7


def test_the_extremes_of_pair_weight_are_cca_and_the_paper():
    y = few(30)
    assert_same(xm.MDLL(pair_weight=1).fit(VIEWS, y), xm.baselines.CCA().fit(VIEWS))
    labelled = y.any(axis=1)
    assert_same(
        new("MDLL.as_published").fit(VIEWS, y),
        new("MDLL.as_published").fit(VIEWS[labelled], y[labelled]),
    )
    assert xm.MDLL(3).fit(VIEWS, y).n_components_ == 3
    with pytest.raises(ValueError, match="before the first batch"):
        xm.MDLL(pair_weight=0).partial_fit(VIEWS, y).set_params(pair_weight=0.5).transform(TEST)


@pytest.mark.parametrize("name", BATCHED)
def test_later_batches_do_not_rotate_the_space(name, tmp_path):
    model = new(name).partial_fit(VIEWS[:250], CLASSES[:250])
    before = model.transform(TEST["text"], view="text")
    xm.save(model.partial_fit(VIEWS[250:280], CLASSES[250:280]), tmp_path / "model")
    model = xm.load(tmp_path / "model").partial_fit(VIEWS[280:], CLASSES[280:])
    after = model.transform(TEST["text"], view="text")
    assert np.vdot(before, after) > 0.8 * np.linalg.norm(before) * np.linalg.norm(after)
    if model.metric != "hamming":  # the signs of rotated components are other codes
        assert_same(model, new(name).fit(VIEWS, CLASSES))


def test_a_new_label_adds_components_after_the_old_ones():
    old = CLASSES < 3
    model = xm.MDLL().partial_fit(VIEWS[old], CLASSES[old])
    before = model.transform(VIEWS[old])[0]
    after = model.partial_fit(VIEWS[~old], CLASSES[~old]).transform(VIEWS[old])[0]
    assert (before.shape[1], after.shape[1], model.label_projection_.shape[1]) == (2, 4, 4)
    assert all(np.corrcoef(before[:, j], after[:, j])[0, 1] > 0.8 for j in range(2))
