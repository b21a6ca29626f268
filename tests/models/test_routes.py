"""One data set gives one model, by every route that the model offers."""

from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse

import xmodal as xm
from bench.data import real_split
from tests.models.test_contract import MODELS, new, scores
from tests.samples import paired

BATCHED = [name for name, model in MODELS.items() if hasattr(model, "partial_fit")]
N_TRAIN, N_TEST, WIDTHS = 120, 40, (10, 8)


@contextmanager
def stored(route, views, cuts):
    """The views as they are held on this route."""
    if route == "disk":
        with h5py.File(BytesIO(), "w") as file:
            yield [file.create_dataset(str(i), data=view) for i, view in enumerate(views)]
    elif route == "dask":
        sizes = tuple(np.diff([0, *cuts, len(views[0])]).tolist())
        with dask.config.set(scheduler="synchronous"):
            yield [
                da.from_array(view, (sizes[::way], -1))
                for view, way in zip(views, (1, -1), strict=True)
            ]
    elif route == "sparse":
        yield [sparse.csr_array(view.astype(np.result_type(view, np.float32))) for view in views]
    else:
        yield views


def routes(name):
    return ["disk", "dask", "sparse", "pipeline", *["partial_fit"] * (name in BATCHED)]


def fitted_by(route, model, views, y, cuts):
    if route == "partial_fit":
        for rows in np.split(np.arange(len(views[0])), cuts):
            model.partial_fit([view[rows] for view in views], y[rows])
        return model
    if route == "dask":
        y = da.from_array(y, (37, *y.shape[1:]))
    with stored(route, views, cuts) as held:
        return (xm.ViewPipeline({}, model) if route == "pipeline" else model).fit(held, y)


@dataclass(frozen=True)
class Hard:
    """How to make awkward data. Each exponent scales one column of each view."""

    seed: int
    dtype: str
    exponents: tuple
    offset: float
    constant: bool
    copies: int
    late_label: bool
    cuts: tuple

    def data(self):
        """Training views and labels, and test views."""
        views, labels = paired(N_TRAIN + N_TEST, WIDTHS, seed=self.seed)
        classes, order = labels.argmax(axis=1), np.arange(len(labels))
        order[N_TRAIN - self.copies : N_TRAIN] = np.arange(self.copies)
        if self.late_label:
            classes[order[N_TRAIN - 3 : N_TRAIN]] = 9
        arrays = [self._hardened(view[order]) for view in views.arrays]
        y = classes[order][:N_TRAIN]
        if self.late_label:
            y[: N_TRAIN - 3][y[: N_TRAIN - 3] == 9] = 0
        return [a[:N_TRAIN] for a in arrays], y, [a[N_TRAIN:] for a in arrays]

    def _hardened(self, view):
        exponents, offset = np.array(self.exponents), self.offset
        if self.dtype == "float16":
            exponents, offset = np.clip(exponents, -6, 2), min(offset, 100)
        view[:, : len(exponents)] *= 10.0**exponents
        view[:, -2] += offset * (1e4 if self.dtype == "float64" else 1)
        if self.constant:
            view[:, -1] = 0.1
        return view.astype(self.dtype)


HARD = st.builds(
    Hard,
    seed=st.integers(0, 1000),
    dtype=st.sampled_from(["float32", "float16", "float64"]),
    exponents=st.lists(st.integers(-40, 15), max_size=4).map(tuple),
    offset=st.sampled_from([0, 1e2, 1e4]),
    constant=st.booleans(),
    copies=st.sampled_from([0, 2, 20]),
    late_label=st.booleans(),
    cuts=st.sets(st.integers(1, N_TRAIN - 3), min_size=1, max_size=3).map(sorted).map(tuple),
)
HARDEST = Hard(0, "float32", (-40, -33, -20, 15), 1e4, True, 20, True, (1, 50, 117))


def assert_routes_agree(name, hard):
    views, y, test = hard.data()
    expected = scores(new(name).fit(views, y), test)
    assert np.isfinite(expected).all()
    for route in routes(name):
        found = scores(fitted_by(route, new(name), views, y, hard.cuts), test)
        assert np.linalg.norm(found - expected) <= 0.01 * np.linalg.norm(expected), route


@pytest.mark.parametrize("name", MODELS)
def test_every_route_gives_the_model_of_fit_on_the_hardest_data(name):
    assert_routes_agree(name, HARDEST)


@settings(max_examples=30, phases=[Phase.generate])
@given(st.sampled_from(list(MODELS)), HARD)
def test_every_route_gives_the_model_of_fit(name, hard):
    assert_routes_agree(name, hard)


@pytest.mark.parametrize("name", MODELS)
def test_every_route_on_real_features_as_they_are_stored(name, data_folder):
    """Two of MiniLM's float32 columns have a standard deviation of 5e-33."""
    views, y, *test = real_split("nuswide-851, dino + minilm")
    if name not in BATCHED:  # these are slow, so they get part of the training rows
        views, y = views[::6], y[::6]
    image, text = views.arrays
    expected = new(name).fit(views, y).score(*test)
    with stored("disk", [image], ()) as (on_disk,):  # three routes in one fit, which is slow
        models = [fitted_by("pipeline", new(name), [on_disk, sparse.csr_array(text)], y, ())]
    for route in {"dask", "partial_fit"} & set(routes(name)):
        models.append(fitted_by(route, new(name), [image, text], y, (40, 81)))
    assert [model.score(*test) for model in models] == pytest.approx(
        [expected] * len(models), abs=0.002
    )
