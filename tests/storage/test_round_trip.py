import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import xmodal as xm
from tests.storage.zoo import CASES, LABELS, VIEWS, fitted, outputs, small
from xmodal import _registry


@pytest.fixture
def again(tmp_path):
    def save_and_load(model):
        xm.save(model, tmp_path / "model.xmodal")
        return xm.load(tmp_path / "model.xmodal")

    return save_and_load


def assert_same_outputs(one, other, views=VIEWS):
    for a, b in zip(outputs(one, views), outputs(other, views), strict=True):
        assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_outputs_are_identical_after_loading(case, again):
    model = fitted(case)
    loaded = again(model)
    assert type(loaded) is type(model)
    assert repr(loaded) == repr(model)
    single = xm.Views({name: VIEWS[name].astype(np.float32) for name in VIEWS.names})
    for views in (VIEWS, VIEWS[:1], single):
        assert_same_outputs(model, loaded, views)


@pytest.mark.parametrize(
    "case", [c for c in CASES if not c.startswith("Index") and "partial" not in c]
)
def test_a_class_declares_all_that_it_learns(case):
    model = fitted(case)
    learned = {name for name in vars(model) if name.endswith("_")}
    assert learned - {"_source_", "_batches_", "_rotation_", "note_"} == set(model._fields)


def test_only_declared_fields_make_batches_be_solved():
    model = xm.MDLL().partial_fit(VIEWS[:5], [0] * 5)
    assert not hasattr(model, "anything_") and "MDLL" in model._repr_html_()
    with pytest.raises(ValueError, match="same labels"):
        model.transform(VIEWS)


def test_new_parameters_apply_to_batches_that_were_solved():
    model = xm.baselines.CCA(4).partial_fit(VIEWS)
    model.note_ = "mine"
    assert model.n_components_ == 4
    assert model.set_params(n_components=2).transform(VIEWS)[0].shape[1] == 2
    assert model.note_ == "mine"


def test_every_public_estimator_can_be_saved():
    public = [getattr(xm, name) for name in xm.__all__]
    names = {cls.__name__ for cls in public if hasattr(cls, "fit")} | set(xm.baselines.__all__)
    assert names - {"Model"} <= set(_registry.CLASSES)


def test_a_search_is_saved_as_its_best_model(again):
    search = GridSearchCV(xm.MDLL(), {"n_components": [1, 2]}, cv=2)
    with pytest.raises(NotFittedError):
        again(search)
    assert_same_outputs(search.fit(VIEWS, LABELS).best_estimator_, again(search))
    with pytest.raises(ValueError, match="refit=True"):
        again(clone(search).set_params(refit=False).fit(VIEWS, LABELS))


def test_partial_fit_goes_on_after_loading_even_before_it_can_be_solved(again):
    classes = np.repeat(["a", "b", "c"], 16)
    model = xm.MDLL().partial_fit(VIEWS[:16], classes[:16])
    loaded = again(model)
    assert_same_outputs(*(m.partial_fit(VIEWS[16:], classes[16:]) for m in (model, loaded)))
    assert_same_outputs(model, again(model))


def test_a_loaded_index_takes_more_items(again):
    index = again(xm.Index(VIEWS["text"][:40], metric="cosine", ids=np.arange(100, 140)))
    index.add(VIEWS["text"][40:], ids=np.arange(140, 148))
    assert_array_equal(index.search(VIEWS["text"], k=1)[1][:, 0], np.arange(100, 148))


def test_an_approximate_index_finds_the_same_items(again):
    gallery = np.random.default_rng(0).standard_normal((3000, 5))
    index = xm.Index(gallery, approximate=True, n_probes=1)
    assert index.recall(VIEWS["text"]) < 1
    assert_same_outputs(index, again(index))


def test_column_names_sparse_views_and_positions_survive(again):
    frame = pd.DataFrame(VIEWS["image"], columns=list("abcdeé"))
    views = xm.Views(image=frame, text=sparse.csr_array(VIEWS["text"]))
    steps = {0: StandardScaler(), 1: small("TruncatedSVD")}
    model = xm.ViewPipeline(steps, xm.MDLL()).fit(views, LABELS)
    loaded = again(model)
    assert_same_outputs(model, loaded, views)
    with pytest.raises(ValueError, match="same order"):
        loaded.transform(frame[list("bacdeé")], view="image")


def test_a_model_that_refuses_the_trial_row_is_still_saved(again):
    views = xm.Views(image=VIEWS["image"] + 5, text=VIEWS["text"])
    steps = make_pipeline(MinMaxScaler((0.01, 1)), small("AdditiveChi2Sampler"))
    model = xm.ViewPipeline({"image": steps}, xm.baselines.CCA(2)).fit(views)
    with pytest.raises(ValueError, match="Negative"):
        model.transform(np.ones(6), view="image")
    assert_same_outputs(model, again(model), views)


@pytest.mark.parametrize("random", [np.random.RandomState, np.random.default_rng])
def test_a_random_generator_keeps_its_state(random, again):
    model = again(fitted("MPDL")).set_params(random_state=random(3))
    assert again(model).random_state.random() == random(3).random()


@pytest.mark.parametrize("step", [FunctionTransformer(lambda X: X), KernelPCA(3)])
def test_a_transformer_off_the_list_is_refused_by_name(step, tmp_path):
    model = xm.ViewPipeline({"image": step}, xm.baselines.CCA(2)).fit(VIEWS)
    with pytest.raises(TypeError, match=rf"\['image'\], a {type(step).__name__}"):
        xm.save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_what_is_not_a_fitted_model_is_refused(again):
    class MDLL(xm.MDLL):
        pass

    with pytest.raises(NotFittedError):
        again(xm.MDLL())
    for thing in (MDLL().fit(VIEWS, LABELS), StandardScaler().fit(VIEWS["text"]), {}, None):
        with pytest.raises(TypeError, match="own models"):
            again(thing)
    with pytest.raises(TypeError, match="model first"):
        xm.save("model.xmodal", fitted("MDLL"))


def test_the_file_is_as_documented_and_always_the_same(tmp_path):
    model = fitted("MDLL")
    for name in "ab":
        xm.save(model, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with zipfile.ZipFile(tmp_path / "a") as archive:
        manifest = json.loads(archive.read("manifest.json"))
    assert (manifest["format"], manifest["format_version"]) == ("xmodal model", 1)
    assert manifest["libraries"]["numpy"] == np.__version__
    entry = manifest["content"]["model"]
    assert entry["class"] == "MDLL"
    with np.load(tmp_path / "a") as arrays:
        assert_array_equal(arrays[entry["state"]["weights_"][1]["file"]], model.weights_[1])


def test_a_binary_file_object_takes_the_place_of_a_path():
    xm.save(fitted("MDLL"), file := io.BytesIO())
    file.seek(0)
    assert_array_equal(xm.load(file).transform(VIEWS), fitted("MDLL").transform(VIEWS))
