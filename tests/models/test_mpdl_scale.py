"""MPDL from disk, on Dask, and through interruptions."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import xmodal as xm
from bench.accuracy_mpdl import mismatched
from tests.samples import paired
from xmodal._core.files import read_archive, write_archive
from xmodal._core.work import Work
from xmodal._solvers.mpdl import algorithm, checkpoint, coordinates, fit, pairs

VIEWS, LABELS = paired(900, noise=1.5)
TRAIN, TEST = VIEWS[:600], VIEWS[600:]
SHORT = {"n_components": 4, "pace_rounds": 3, "max_iter": 6, "tol": 0}
FIXED = {"ridge": 0.3, "standardize": True}
WARY = {"pace": "agreement", "keep": 0.7}


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(pairs, "PARTITION_ITEMS", 110)


def in_round(monkeypatch, number, action):
    """Call `action` once, in that round of those that this process runs."""
    update, calls = algorithm.update_dictionaries, []

    def counted(pairs, *args):
        calls.append(None)
        if len(calls) == number:
            action(pairs)
        return update(pairs, *args)

    monkeypatch.setattr(algorithm, "update_dictionaries", counted)
    monkeypatch.setattr(checkpoint, "WORK_RATIO", -1)
    return calls


def interrupt(pairs):
    raise KeyboardInterrupt


def chunked(views, size=200):
    da = pytest.importorskip("dask.array")
    return [da.from_array(view, (size, -1), asarray=False) for view in views]


def assert_same(model, other, views=TEST.arrays):
    assert model.history_ == other.history_
    assert_array_equal(model.selected_, other.selected_)
    assert_array_equal(model.transform(views), other.transform(views))


@pytest.mark.parametrize("number", [1, 2, 4, 6])
@pytest.mark.parametrize("params", [{}, WARY])
def test_an_interrupted_fit_resumes_to_the_same_result(monkeypatch, tmp_path, params, number):
    if number != 4:  # the search for these is most of so small a fit
        params = params | FIXED
    expected = xm.MPDL(**SHORT, **params).fit(TRAIN)
    (tmp_path / "notes.txt").write_text("mine")
    calls = in_round(monkeypatch, number, interrupt)
    model = xm.MPDL(**SHORT, **params, checkpoint=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        model.fit(TRAIN)
    assert_same(model.set_params(n_threads=2).fit(TRAIN), expected)
    assert len(calls) == 7
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_killed_process_is_resumed(tmp_path):
    params = SHORT | {"max_iter": 150, "ridge": 0.3, "standardize": True, "beta": 0}
    script = (
        "import xmodal as xm; from tests.samples import paired;"
        f"xm.MPDL(**{params}, checkpoint={str(tmp_path)!r}).fit(paired(900, noise=1.5)[0][:600])"
    )
    paths = os.pathsep.join(sys.path)
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": paths}
    ) as child:
        while not (tmp_path / "mpdl-1.checkpoint").exists() and child.poll() is None:
            time.sleep(0.002)
        child.kill()
    assert child.returncode
    assert_same(xm.MPDL(**params, checkpoint=tmp_path).fit(TRAIN), xm.MPDL(**params).fit(TRAIN))
    assert not any(tmp_path.iterdir())


def test_a_kill_in_the_middle_of_a_write_leaves_nothing_once_resumed(tmp_path):
    script = (
        "import os, xmodal as xm; from tests.samples import paired; replace = os.replace\n"
        "os.replace = lambda a, b: os._exit(9) if '-graph' in str(b) else replace(a, b)\n"
        f"xm.MPDL(**{SHORT}, checkpoint={str(tmp_path)!r}).fit(paired(900, noise=1.5)[0][:600])"
    )
    paths = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": paths})
    assert any(tmp_path.glob(".*.part"))
    assert_same(xm.MPDL(**SHORT, checkpoint=tmp_path).fit(TRAIN), xm.MPDL(**SHORT).fit(TRAIN))
    assert not any(tmp_path.iterdir())


def test_a_checkpoint_refuses_another_fit(monkeypatch, tmp_path):
    in_round(monkeypatch, 3, interrupt)
    params = SHORT | {"checkpoint": tmp_path, "random_state": None}
    with pytest.raises(KeyboardInterrupt):
        xm.MPDL(**params).fit(TRAIN)
    changed = TRAIN["text"].copy()
    changed[599, 8] += 1e-9
    with pytest.raises(ValueError, match="other data"):
        xm.MPDL(**params).fit([TRAIN["image"], changed])
    with pytest.raises(ValueError, match="other groups"):
        xm.MPDL(**params).fit(TRAIN, pace_groups=LABELS[:600])
    with pytest.raises(ValueError, match=r"alpha=0\.05, not 0\.1"):
        xm.MPDL(**params, alpha=0.1).fit(TRAIN)
    with pytest.raises(ValueError, match="another random_state"):
        xm.MPDL(**params | {"random_state": 1}).fit(TRAIN)
    saved = tmp_path / "mpdl-1-0-2.checkpoint"
    whole = saved.read_bytes()
    saved.write_bytes(whole[:100])
    with pytest.raises(ValueError, match=saved.name):
        xm.MPDL(**params).fit(TRAIN)
    saved.write_bytes(whole)
    assert len(xm.MPDL(**params).fit(TRAIN).history_) == 6


@pytest.mark.parametrize(
    ("file", "field"), [("fit", "settings.gamma"), ("1", "progress.mu"), ("1-0-2", "trial")]
)
def test_a_checkpoint_that_lacks_a_field_or_is_newer_is_refused(monkeypatch, tmp_path, file, field):
    in_round(monkeypatch, 3, interrupt)
    model, path = xm.MPDL(**SHORT, checkpoint=tmp_path), tmp_path / f"mpdl-{file}.checkpoint"
    with pytest.raises(KeyboardInterrupt):
        model.fit(TRAIN)
    content = read_archive(path, checkpoint.KIND, version=checkpoint.VERSION)
    write_archive(path, checkpoint.KIND, content, version=checkpoint.VERSION + 1)
    with pytest.raises(ValueError, match="Upgrade xmodal"):
        model.fit(TRAIN)
    outer, _, name = field.rpartition(".")
    del (content[outer] if outer else content)[name]
    write_archive(path, checkpoint.KIND, content, version=checkpoint.VERSION)
    with pytest.raises(ValueError, match=f"{path.name}.*lacks the field '{name}'"):
        model.fit(TRAIN)


@pytest.mark.parametrize("params", [{}, WARY | {"normalize": True}])
def test_hdf5_gives_the_result_in_memory(tmp_path, params):
    with pytest.importorskip("h5py").File(tmp_path / "views.h5", "w") as file:
        stored = {name: file.create_dataset(name, data=TRAIN[name]) for name in TRAIN.names}
        assert_same(xm.MPDL(**SHORT, **params).fit(stored), xm.MPDL(**SHORT, **params).fit(TRAIN))


@pytest.mark.parametrize(
    ("size", "params"),
    [
        (250, {}),
        (70, WARY | {"normalize": True} | FIXED),
        (600, {"init": "joint", "encoder": "lasso"} | FIXED),
    ],
)
def test_any_chunks_give_the_model_in_memory(small_partitions, size, params):
    views = [TRAIN["image"], sparse.csr_array(TRAIN["text"])]
    local, spread = (xm.MPDL(**SHORT, **params).fit(v) for v in (views, chunked(views, size)))
    assert_array_equal(spread.selected_, local.selected_)
    assert_allclose(spread.transform(TEST.arrays), local.transform(TEST.arrays), atol=1e-7)
    assert_allclose(spread.agreement(chunked(views)).compute(), local.agreement(views), atol=1e-7)


def test_partitions_change_only_the_graph_and_threads_nothing(monkeypatch):
    params = SHORT | FIXED | {"code_iter": 100}
    whole, no_graph = (xm.MPDL(**params, beta=beta).fit(TRAIN) for beta in (0.05, 0))
    monkeypatch.setattr(pairs, "PARTITION_ITEMS", 110)
    found = xm.MPDL(**params, beta=0).fit(TRAIN)
    assert_allclose(found.transform(TEST.arrays), no_graph.transform(TEST.arrays), atol=1e-4)
    assert_same(xm.MPDL(**params, neighbors="exact").fit(TRAIN), whole)
    one, three = (xm.MPDL(**params, n_threads=n).fit(TRAIN) for n in (1, 3))
    assert_same(one, three)
    assert one.history_ != whole.history_


def test_between_rounds_a_pair_holds_its_row_two_codes_and_its_edges(monkeypatch):
    monkeypatch.setattr(coordinates, "HELD_VALUES", 0)
    monkeypatch.setattr(pairs, "PARTITION_ITEMS", 300)
    views, sizes = [view.astype(np.float32) for view in paired(600, (100, 90))[0].arrays], []
    step = pairs.TrainingPairs.step

    def measured(self, *args, **options):
        report = step(self, *args, **options)
        sizes.append(sum(map(sys.getsizeof, self.states)) / 600)
        return report

    monkeypatch.setattr(pairs.TrainingPairs, "step", measured)
    xm.MPDL(**SHORT | FIXED | {"n_components": 32}).fit(views)
    assert 0 < max(sizes[3:]) - 4 * (190 + 2 * 2 * 32) < 250


def test_a_checkpoint_of_dask_arrays_resumes_in_memory(small_partitions, monkeypatch, tmp_path):
    views, params = [chunked(TRAIN.arrays)[0], TRAIN["text"]], SHORT | FIXED
    expected = xm.MPDL(**params).fit(views)
    calls = in_round(monkeypatch, 3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        xm.MPDL(**params, checkpoint=tmp_path / "a").fit(views)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert_same(xm.MPDL(**params, checkpoint=tmp_path / "a").fit(views), expected)
    local = xm.MPDL(**params, checkpoint=tmp_path / "b").fit(TRAIN.arrays)
    assert_allclose(local.transform(TEST.arrays), expected.transform(TEST.arrays), atol=1e-7)
    assert len(calls) == 11


@pytest.mark.parametrize(("version", "size", "count"), [(2, 200, 3), (3, 200, 1), (3, None, 1)])
def test_an_older_checkpoint_keeps_its_partitions(
    small_partitions, monkeypatch, tmp_path, version, size, count
):
    views = chunked(TRAIN.arrays, size) if size else TRAIN
    model = xm.MPDL(**SHORT, **FIXED, checkpoint=tmp_path)
    with monkeypatch.context() as older:
        older.setattr("xmodal._models.mpdl.fit", partial(fit_as_version, version))
        expected = xm.MPDL(**SHORT, **FIXED).fit(views)
        calls = in_round(monkeypatch, 3, interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(views)
    assert len(list(tmp_path.glob("*-graph.checkpoint"))) == count
    assert_same(model.fit(views), expected)
    assert len(calls) == 7


def fit_as_version(version, views, groups, settings, *rest):
    return fit.fit(views, groups, replace(settings, version=version), *rest)


def test_a_cluster_keeps_the_rows_and_gives_the_model_in_memory(cluster, monkeypatch):
    from distributed.protocol import pickle

    monkeypatch.setattr(pairs, "PARTITION_ITEMS", 2000)
    views = mismatched(paired(6300, (40, 30), noise=3)[0][:6000], 0.2, seed=0)[0]
    test, labels = (part[6000:] for part in paired(6300, (40, 30), noise=3))
    compute, sizes = Work.compute, []

    def measured(*args, **kwargs):
        sizes.append(len(pickle.dumps(result := compute(*args, **kwargs))))
        return result

    def measured_fit(*args):  # the search for outliers comes first, and has tables of a fixed size
        monkeypatch.setattr(Work, "compute", measured)
        return fit.fit(*args)

    monkeypatch.setattr("xmodal._models.mpdl.fit", measured_fit)
    params = {"n_components": 4, "pace_rounds": 3, "max_iter": 5, "pace": "agreement", "keep": 0.8}
    spread = xm.MPDL(**params).fit(chunked(views.arrays, 2000))
    assert sizes and max(sizes) < views.arrays[1][:2000].nbytes / 5
    local = xm.MPDL(**params).fit(views)
    assert spread.score(test, labels) == pytest.approx(local.score(test, labels), abs=1e-6)
    assert spread.selected_.mean() == pytest.approx(0.8, abs=0.002)


def test_a_worker_killed_in_mid_fit_changes_nothing(cluster, small_partitions, monkeypatch):
    from distributed import futures_of

    monkeypatch.setattr(coordinates, "HELD_VALUES", 0)
    image, text = (view.astype(np.float32) for view in paired(600, (80, 70))[0].arrays)
    views, killed = chunked([image, sparse.csr_array(text.clip(0))]), []
    expected = xm.MPDL(**SHORT).fit(views)

    def kill(pairs):
        holders = cluster.who_has(futures_of(pairs.states))
        address = next(iter(holders.values()))[0]
        killed.append(cluster.run(os.getpid, workers=[address])[address])
        os.kill(killed[0], 9)

    in_round(monkeypatch, 3, kill)
    assert_same(xm.MPDL(**SHORT).fit(views), expected, [image, text])
    cluster.wait_for_workers(2)
    assert killed[0] not in cluster.run(os.getpid).values()
