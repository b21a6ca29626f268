"""MPDL from disk, on Dask, and through interruptions."""

import os
import signal
import subprocess
import sys
import time

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import xmodal as xm
from bench.accuracy_mpdl import mismatched
from tests.samples import paired
from xmodal._core.files import read_archive, write_archive
from xmodal._solvers.mpdl import algorithm, checkpoint, pairs

VIEWS, LABELS = paired(900, noise=1.5)
TRAIN, TEST = VIEWS[:600], VIEWS[600:]
SHORT = {"n_components": 4, "pace_rounds": 3, "max_iter": 6, "tol": 0}
WARY = {"pace": "agreement", "keep": 0.7}


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(pairs, "MIN_PARTITION_ROWS", 1)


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


def assert_same(model, other):
    assert model.history_ == other.history_
    assert_array_equal(model.selected_, other.selected_)
    assert_array_equal(model.transform(TEST.arrays), other.transform(TEST.arrays))


@pytest.mark.parametrize("number", [1, 2, 4, 6])
@pytest.mark.parametrize("params", [{}, WARY])
def test_an_interrupted_fit_resumes_to_the_same_result(monkeypatch, tmp_path, params, number):
    if number != 4:  # the search for these is most of so small a fit
        params = params | {"ridge": 0.3, "standardize": True}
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
    "params", [{}, WARY | {"normalize": True}, {"init": "joint", "encoder": "lasso"}]
)
def test_without_a_graph_partitions_change_nothing(params):
    views = [TRAIN["image"], sparse.csr_matrix(TRAIN["text"])]
    params = SHORT | params | {"beta": 0, "code_iter": 100}
    local, spread = (xm.MPDL(**params).fit(v) for v in (views, chunked(views, 250)))
    assert_array_equal(spread.selected_, local.selected_)
    assert_allclose(spread.transform(TEST.arrays), local.transform(TEST.arrays), atol=1e-4)
    assert_allclose(spread.agreement(chunked(views)).compute(), local.agreement(views), atol=1e-4)


def test_dask_arrays_resume_from_a_checkpoint(monkeypatch, tmp_path):
    views = [chunked(TRAIN.arrays)[0], TRAIN["text"]]
    expected = xm.MPDL(**SHORT).fit(views)
    calls = in_round(monkeypatch, 3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        xm.MPDL(**SHORT, checkpoint=tmp_path).fit(views)
    assert_same(xm.MPDL(**SHORT, checkpoint=tmp_path).fit(views), expected)
    assert len(calls) == 7


def test_a_cluster_keeps_the_rows_and_matches_the_local_map(cluster, monkeypatch):
    from distributed import Client
    from distributed.protocol import pickle

    views = mismatched(paired(6300, (40, 30), noise=3)[0][:6000], 0.2, seed=0)[0]
    test, labels = (part[6000:] for part in paired(6300, (40, 30), noise=3))
    gather, sizes = Client.gather, []

    def measured(*args, **kwargs):
        sizes.append(len(pickle.dumps(result := gather(*args, **kwargs))))
        return result

    monkeypatch.setattr(Client, "gather", measured)
    params = {"n_components": 4, "pace_rounds": 4, "pace": "agreement", "keep": 0.8}
    spread = xm.MPDL(**params).fit(chunked(views.arrays, 2000))
    assert sizes and max(sizes) < views.arrays[1][:2000].nbytes / 5
    local = xm.MPDL(**params).fit(views)
    assert spread.score(test, labels) == pytest.approx(local.score(test, labels), abs=0.01)
    assert spread.selected_.mean() == pytest.approx(0.8, abs=0.002)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_worker_killed_in_mid_fit_changes_nothing(cluster, monkeypatch):
    from distributed import futures_of

    views, killed = chunked(TRAIN.arrays), []
    expected = xm.MPDL(**SHORT).fit(views)

    def kill(pairs):
        holders = cluster.who_has(futures_of(pairs.states))
        address = next(iter(holders.values()))[0]
        killed.append(cluster.run(os.getpid, workers=[address])[address])
        os.kill(killed[0], signal.SIGKILL)

    in_round(monkeypatch, 3, kill)
    assert_same(xm.MPDL(**SHORT).fit(views), expected)
    cluster.wait_for_workers(2)
    assert killed[0] not in cluster.run(os.getpid).values()
