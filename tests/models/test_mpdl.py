"""MPDL as a whole."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

import xmodal as xm
from bench import accuracy_mpdl
from bench.accuracy_mpdl import mismatched
from bench.data import real_split
from tests.reference import mpdl as reference
from tests.samples import paired
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._solvers.mpdl import codes, coordinates, dictionaries, whitening
from xmodal._solvers.mpdl.dictionaries import spectral_atoms

VIEWS, ONE_HOT = paired(200)
GROUPS = np.repeat([0, 1, 2], [30, 70, 100])
FIXED = {"ridge": 0.3, "standardize": True}
TERMS = ("reconstruction", "sparsity", "graph", "coupling", "pacing")


def column(model, key):
    return np.array([entry[key] for entry in model.history_])


def related(n_rows, widths=(24, 16), noise=0.5):
    random = np.random.default_rng(0)
    hidden = random.normal(size=(n_rows, 10))
    return xm.Views(
        [
            hidden @ random.normal(size=(10, w)) + noise * random.normal(size=(n_rows, w))
            for w in widths
        ]
    )


@pytest.mark.parametrize(
    ("widths", "params"),
    [((12, 9), {}), ((12, 9, 7), {"keep": 0.8}), ((12, 9), {"ridge": None, "inertia": 0})],
)
def test_a_fit_follows_the_numpy_statement(widths, params):
    views = paired(200, widths)[0]
    model = xm.MPDL(4, alpha=0.3, max_iter=6, pace_rounds=4, tol=0, **FIXED | params)
    history, selected, expected = reference.fit(views.arrays, GROUPS, model)
    found = model.fit(views, pace_groups=GROUPS).transform(views)
    assert_array_equal(model.selected_, selected)
    assert_allclose(column(model, "objective"), history, rtol=1e-3)
    assert_allclose(found[0] @ found[1].T, expected[0] @ expected[1].T, atol=0.02)


def test_the_pace_runs_from_a_tenth_to_all_and_history_has_the_terms():
    model = xm.MPDL(4).fit(VIEWS)
    assert column(model, "n_selected")[:10].tolist() == list(range(20, 201, 20))
    assert column(model, "round").tolist() == list(range(1, len(model.history_) + 1))
    assert_allclose(sum(column(model, term) for term in TERMS), column(model, "objective"))
    assert all(type(v) in (int, float) for entry in model.history_ for v in entry.values())
    assert model.selected_.all() and 10 < len(model.history_) < 50


@pytest.mark.parametrize("init", ["spectral", "joint", "separate"])
@pytest.mark.parametrize(
    "params", [{"pace": None, "alpha": 3}, {"keep": 0.6}, {"keep": 0.6, "beta": 0, "gamma": 0}]
)
def test_the_objective_falls_at_a_fixed_selection_and_atoms_stay_short(init, params):
    model = xm.MPDL.as_published(15, init=init, pace_rounds=2, max_iter=15, tol=0, **params)
    objective = column(model.fit(VIEWS), "objective")[1:]
    assert (np.diff(objective) <= 1e-9).all() and objective[-1] < objective[0]
    assert [d.shape for d in model.dictionaries_] == [(15, 12), (15, 9)]
    assert max(np.linalg.norm(d, axis=1).max() for d in model.dictionaries_) <= 1 + 1e-9


def test_ablations_are_parameter_values():
    model = xm.MPDL(4, gamma=0, beta=0, pace=None, keep="auto").fit(VIEWS)
    assert not any(column(model, term).any() for term in ("coupling", "graph", "pacing", "mu"))
    assert (column(model, "n_selected") == 200).all()


@pytest.mark.parametrize("max_iter", [1, 3])
def test_few_rounds_still_reach_every_pair(max_iter):
    model = xm.MPDL(4, max_iter=max_iter).fit(VIEWS)
    assert len(model.history_) == max_iter and model.selected_.all()


def test_mu_can_rise_by_a_fixed_step():
    model = xm.MPDL(4, mu_step=10, **FIXED).fit(VIEWS)
    assert_allclose(np.diff(column(model, "mu"))[:3], 10)
    assert model.history_[0]["n_selected"] == 20 and model.selected_.all()
    with pytest.warns(ConvergenceWarning, match="Raise mu_step"):
        xm.MPDL(4, mu_step=1e-6, max_iter=3).fit(VIEWS)


def test_small_groups_are_admitted_first():
    names = np.where(np.arange(200) < 20, "rare", "common")
    selected = xm.MPDL(4, keep=0.2).fit(VIEWS, pace_groups=names).selected_
    assert selected.sum() == 40 and selected[:20].mean() > 0.9


def test_unused_atoms_are_replaced(monkeypatch):
    def with_idle_atoms(*args):
        return [atoms * [[1], [1], [0], [0]] for atoms in spectral_atoms(*args)]

    monkeypatch.setattr(dictionaries, "spectral_atoms", with_idle_atoms)
    model = xm.MPDL.as_published(4, init="spectral", pace=None).fit(VIEWS)
    assert np.any(model.transform(VIEWS), axis=1).all()


def test_as_published_encodes_by_the_lasso_on_standardised_features():
    model = xm.MPDL.as_published(n_components=6).fit(VIEWS)
    assert (model.alpha, model.beta, model.gamma, model.pace) == (1, 0.1, 1, "loss")
    for view, atoms in zip(VIEWS.names, model.dictionaries_, strict=True):
        expected = xm.lasso_codes(scale(VIEWS[view]), atoms, 1.0)
        assert_allclose(model.transform(VIEWS[view], view=view), expected, atol=1e-8)


@pytest.mark.parametrize("encoder", ["lasso", "regression"])
def test_zero_codes_are_refused_with_the_remedy(encoder):
    views = {"image": VIEWS["image"] / 1000, "text": VIEWS["text"] / 1000}
    with pytest.raises(ValueError, match=r"'image' are all zero.*Lower alpha.*standardize=True"):
        xm.MPDL.as_published(4, standardize=False, encoder=encoder).fit(views)


def test_more_atoms_than_the_rank_are_fewer_with_a_warning():
    with pytest.warns(UserWarning, match="using 4 components"):
        assert xm.MPDL(10).fit(paired(5, (50, 50))[0]).n_components_ == 4


@pytest.mark.parametrize("pace", ["loss", "agreement"])
@pytest.mark.parametrize("n_rows", [2, 3, 25])
def test_very_few_and_repeated_rows(pace, n_rows):
    views = VIEWS[np.arange(n_rows) % 4]
    model = xm.MPDL(pace=pace, keep="auto").fit(views)
    assert np.isfinite(model.transform(views)).all() and model.selected_.any()


def test_features_on_very_different_scales_are_standardised():
    image = VIEWS["image"] * np.logspace(-4, 4, 12)
    assert xm.MPDL().fit([image, VIEWS["text"]]).standardize_ is True


@pytest.mark.parametrize(
    "params",
    [
        {"alpha": -1},
        {"gamma": np.nan},
        {"pace": "fast"},
        {"keep": 0},
        {"keep": 1.5},
        {"keep": "most"},
        {"mu_step": 0},
        {"ridge": [1, 2, 3]},
        {"ridge": "best"},
        {"n_neighbors": 0},
        {"encoder": "ridge"},
        {"checkpoint": 3},
        {"tie": 0.6},
        {"tie": "yes"},
        {"tie": 0.2},
    ],
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        xm.MPDL(**params).fit(VIEWS)
    if params not in ({"ridge": [1, 2, 3]}, {"tie": 0.2}):  # those depend on the views
        with pytest.raises(ValueError, match=next(iter(params))):
            xm.MPDL(**params)._check_params()


@pytest.mark.parametrize("groups", [GROUPS[1:], np.ones((200, 2)), [None, *GROUPS[1:]]])
def test_bad_groups_are_refused(groups):
    with pytest.raises(ValueError, match="pace_groups"):
        xm.MPDL().fit(VIEWS, pace_groups=groups)


@pytest.mark.parametrize("widths", [(24, 16), (24, 16, 20)])
def test_mismatched_pairs_are_found_and_left_out(widths):
    views, wrong = mismatched(related(600, widths), 0.4, seed=0)
    model = xm.MPDL(10, pace="agreement", keep="auto").fit(views)
    assert roc_auc_score(wrong, -model.agreement(views)) > 0.98
    assert model.selected_.mean() == pytest.approx(0.6, abs=0.07)
    assert wrong[model.selected_].mean() < 0.08
    alone = xm.MPDL(10, pace=None).fit(views[model.selected_])
    assert_allclose(model.transform(views), alone.transform(views), atol=1e-8)
    assert column(model, "round").tolist() == list(range(1, len(model.history_) + 1))
    assert_allclose(model.agreement(views), reference.agreements(np.array(model.transform(views))))


@pytest.mark.parametrize("noise", [0.5, 8])
def test_clean_pairs_are_kept_however_weakly_related(noise):
    model = xm.MPDL(10, pace="agreement", keep="auto").fit(related(600, noise=noise))
    assert model.selected_.mean() > 0.98


@pytest.mark.parametrize("pace", ["loss", "agreement"])
def test_blocks_and_threads_do_not_change_the_result(monkeypatch, pace):
    views = paired(300, (80, 70))[0]
    views = [views["image"], sparse.csr_array(views["text"].clip(0))]

    def embeddings(n_threads):
        model = xm.MPDL(4, pace=pace, keep=0.9, beta=0, n_threads=n_threads, tol=1e-6, max_iter=12)
        return model.set_params(code_iter=60, **FIXED).fit(views).transform(views)

    held = embeddings(1)
    monkeypatch.setattr(coordinates, "HELD_VALUES", 0)
    monkeypatch.setattr(coordinates, "BLOCK_ROWS", 32)
    monkeypatch.setattr(codes, "BLOCK_VALUES", 1)
    streamed = embeddings(1)
    assert_allclose(streamed, held, atol=1e-4)
    assert_array_equal(embeddings(3), streamed)


def test_a_graph_across_blocks_gives_one_result_on_any_number_of_threads(monkeypatch):
    whole = xm.MPDL(4, pace=None, **FIXED).fit(VIEWS).transform(VIEWS)
    monkeypatch.setattr(codes, "BLOCK_VALUES", 1)
    one, three = (xm.MPDL(4, pace=None, n_threads=n, **FIXED).fit(VIEWS) for n in (1, 3))
    assert one.history_ == three.history_
    assert_allclose(three.transform(VIEWS), whole, atol=1e-10)


def test_products_through_the_raw_rows_are_those_of_the_whitened_ones(monkeypatch):
    monkeypatch.setattr(coordinates, "HELD_VALUES", 0)
    random = np.random.default_rng(0)
    X, left = random.normal(5, 1, (300, 80)), random.normal(size=(300, 3))
    selected, matrix = (random.random(300) < 0.6).astype(np.uint8), random.normal(size=(80, 3))
    far = (X + 1e4).astype(np.float32)
    for view in (X, X - 4, far, sparse.csr_array(X * (X > 6)), sparse.csr_array(X * (X > 7))):
        _, (rows,), (space,) = whitening.whiten([Rows(view, "X")], True, [0.3], SERIAL, cross=False)
        Z, products = space.whiten(rows[:].astype(float)), np.empty((300, 3))
        shared, atol = coordinates.Coordinates(rows, space, 3), 1e-4 if view is far else 1e-9
        found = coordinates.WhitenedRows(rows, shared, np.float64, SERIAL).trimmed()
        found.times(matrix, products, SERIAL)
        assert_allclose(products, Z @ matrix, atol=atol)
        Z *= selected[:, None]
        assert_allclose(
            shared.whitened_scatter(found.scatter(selected, SERIAL)), Z.T @ Z, atol=atol
        )
        assert_allclose(found.against(left, selected, SERIAL), left.T @ Z, atol=atol)


def test_aligned_views_of_few_rows_share_their_encoders():
    random = np.random.default_rng(0)
    hidden = random.normal(size=(440, 300))
    image, text = (scale * (hidden + 1.5 * random.normal(size=(440, 300))) for scale in (1, 1e3))
    test = [image[40:], text[40:]]
    auto, apart = (xm.MPDL(tie=t).fit([image[:40], text[:40]]) for t in ("auto", 0))
    assert auto.tie_ == pytest.approx(0.2 * (1 - 40 / 300)) and apart.tie_ == 0
    assert auto.score(test) > 1.2 * apart.score(test)
    assert xm.MPDL(4).fit([image[:40], text[:40, ::-1]]).tie_ == 0
    assert xm.MPDL(4, **FIXED).fit([image[:, :100], text[:, :100]]).tie_ == 0


def test_memory_does_not_grow_with_the_width_of_a_view(monkeypatch):
    monkeypatch.setattr(coordinates, "HELD_VALUES", 0)
    views = [view.astype(np.float32) for view in paired(40_000, (400, 9))[0].arrays]
    tracemalloc.start()
    xm.MPDL(4, beta=0, pace=None, max_iter=2, n_threads=1, **FIXED).fit(views)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * views[0].nbytes


def test_work_that_cannot_fit_is_refused_at_once():
    rows = np.broadcast_to(np.float32(0), (2_000_000_000, 64))
    with pytest.raises(MemoryError, match=r"2,000,000,000 pairs needs [\d,.]+ GB"):
        xm.MPDL(64).fit([rows, rows])


def test_wikipedia(data_folder):
    train, _, test, labels = real_split("wikipedia")
    plain = xm.MPDL(7).fit(train).score(test, labels)
    wary = xm.MPDL(7, pace="agreement", keep="auto").fit(train)
    assert plain > 0.24 and wary.selected_.mean() > 0.9 and wary.score(test, labels) > plain - 0.01


def test_cufs_is_steady_on_the_splits_where_plain_ranks_would_standardise(data_folder):
    rates = accuracy_mpdl.cufs(xm.MPDL(50), [102, 103, 113], unit=True)
    assert rates.min() >= 0.96


@pytest.mark.parametrize(("share", "least"), [(0.3, 0.55), (0.6, 0.45)])
def test_mfeat_with_mismatches(data_folder, share, least):
    wary = accuracy_mpdl.mfeat(xm.MPDL(20, pace="agreement", keep="auto"), share, [0])
    plain = accuracy_mpdl.mfeat(xm.MPDL(20, pace=None), share, [0])
    assert wary["AUC"] > 0.97 and wary["recall@1"] > max(least, plain["recall@1"] + 0.08)


def test_keep_without_a_pace_is_refused():
    with pytest.raises(ValueError, match="needs a pace"):
        xm.MPDL(3, 0.1, 0.1, 0.1, None, 0.5).fit(paired()[0])
