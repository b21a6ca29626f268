"""An index that Dask's workers build and search gives what one process gives."""

import os
import pickle
import shutil
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import xmodal as xm
from tests.search.test_index import assert_same, rows
from tests.search.write_folder2 import FOLDER
from xmodal._core import memory
from xmodal._core.contract import METRICS
from xmodal._core.rows import Rows
from xmodal._search import index as index_module
from xmodal._search import shard, shards

NAMES = np.array([f"é{number**2}" for number in range(1000)])


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "FEWEST_ROWS", 1)
    monkeypatch.setattr(shards, "FEWEST_SHARDS", 3)
    monkeypatch.setattr(index_module, "SMALL_ADDITION", 500)


def tied(n_rows, metric="cosine", seed=0):
    """Rows of a few values, so that most scores tie."""
    values = rows(n_rows, metric, 5, seed)
    return values if metric == "hamming" else np.round(values)


def assert_alike(index, wanted, metric="cosine"):
    np.testing.assert_array_equal(index.ids, wanted.ids, strict=True)
    queries, among = tied(9, metric, 1), np.arange(len(wanted)) % 3 == 1
    for options in [{}, {"k": 1000}, {"among": among}, {"among": np.arange(len(wanted)) < 2}]:
        for some in (queries, queries[0]):
            found, right = index.search(some, **options), wanted.search(some, **options)
            for part, right_part in zip(found, right, strict=True):
                np.testing.assert_array_equal(part, right_part, strict=True)


def n_shards(index):
    return len(index._snapshot.parts)


def test_a_filtered_array_is_refused_with_the_remedy(tmp_path):
    lazy = da.from_array(tied(20), chunks=(8, -1))
    kept, index = lazy[lazy[:, 0] >= 0], xm.Index(tied(20))
    for use in (lambda gallery: xm.Index(gallery, path=tmp_path / "a"), index.add, index.search):
        with pytest.raises(ValueError, match="unknown chunk sizes: call compute_chunk_sizes"):
            use(kept)
    assert len(xm.Index(kept.compute_chunk_sizes(), path=tmp_path / "a")) == len(kept.compute())


@pytest.mark.parametrize("metric", METRICS)
def test_shards_give_the_same_results_through_every_change(metric, tmp_path):
    gallery, ids = tied(200, metric), {"cosine": NAMES, "dot": np.arange(1000) * 7}.get(metric)

    def some(start, stop):
        return None if ids is None else ids[start:stop]

    lazy = da.from_array(gallery, ((30, 0, 50, 1, 60, 59), 2))
    lazy_ids = None if ids is None else da.from_array(ids[:200], 70)
    index, wanted = (
        xm.Index(lazy, metric, lazy_ids, path=tmp_path),
        xm.Index(gallery, metric, some(0, 200)),
    )
    assert n_shards(index) == 3 and len(index) == 200
    assert_alike(index, wanted, metric)
    keys, more = wanted.ids, tied(90, metric, 2)
    changes = [
        lambda one, store: one.remove(keys[[3, 100, 199]]),
        lambda one, store: one.update(store(more[:3]), keys[[150, 0, 90]]),
        lambda one, store: one.add(store(more[:2]), some(200, 202)),
        lambda one, store: one.add(store(more), some(202, 292)),
        lambda one, store: one.remove(keys[[0, 1, 2, *range(4, 95), *range(101, 130)]]),
        lambda one, store: one.add(more[:4].astype(np.float64), some(900, 904)),
    ]
    for change in changes:
        change(index, lambda values: da.from_array(values, 40))
        assert_alike(index, change(wanted, np.asarray), metric)
    assert n_shards(index) == 5
    assert_alike(xm.Index.open(tmp_path, verify=True), wanted, metric)
    assert_alike(pickle.loads(pickle.dumps(index)), wanted, metric)
    for one in (index, wanted):
        assert one.remove(one.ids).search(more[:2])[1].shape == (2, 0)
        one.add(more, some(0, 90))
    assert_alike(xm.Index.open(tmp_path), wanted, metric)


def test_format_2_gives_its_old_results_and_takes_changes(tmp_path):
    index = xm.Index.open(shutil.copytree(FOLDER / "index", tmp_path / "index"), verify=True)
    old = np.load(FOLDER / "index.npz")
    assert_same(index.search(old["queries"], 5), (old["scores"], old["found"]))
    np.testing.assert_array_equal(index.ids, old["ids"])
    assert index.add(old["queries"][:1], ["new"]).search(old["queries"][0], 1)[1] == "new"


def test_changes_that_are_refused_change_no_shard(tmp_path):
    ids = np.arange(90) % 89
    index = xm.Index(da.from_array(tied(90), 30), ids=ids, path=tmp_path)
    before, bad = sorted(tmp_path.iterdir()), tied(100)
    bad[77, 3] = np.nan
    for change, message in [
        (lambda: index.remove([5, 500]), "No item has the id 500"),
        (lambda: index.update(tied(1), [0]), "names several items"),
        (lambda: index.update(tied(2), [40, 40]), "is given twice"),
        (lambda: index.update(bad[76:78], [1, 80]), "NaN at row 1, column 3"),
        (lambda: index.add(da.from_array(bad, 25), np.arange(100)), "NaN at row 77, column 3"),
        (lambda: index.add(da.ones((99, 5)), da.from_array(NAMES[:99])), "of the same kind"),
        (lambda: index.add(da.ones((99, 5)), da.arange(98)), "99 rows need one id each"),
    ]:
        with pytest.raises(ValueError, match=message), dask.config.set(scheduler="synchronous"):
            change()
        left_over = set(tmp_path.iterdir()) ^ set(before)
        assert not left_over or os.name == "nt"  # where the traceback still maps the new files
    assert_alike(xm.Index.open(tmp_path, verify=True), xm.Index(tied(90), ids=ids))


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
def test_dask_in_every_argument(tmp_path):
    gallery, queries, among = tied(100), tied(20, seed=1), np.arange(100) % 7 > 2
    column = dd.from_pandas(pd.Series(NAMES[:100]), npartitions=3)
    blocks = da.from_array(gallery, 25).map_blocks(sparse.csr_array)
    wanted = xm.Index(gallery, ids=NAMES[:100]).search(queries, among=among)
    for path in (tmp_path, None):
        index = xm.Index(blocks, ids=column, path=path)
        assert_same(index.search(da.from_array(queries, 8), among=da.from_array(among, 9)), wanted)


def test_float16_stays_and_a_plain_folder_takes_shards(tmp_path):
    gallery = tied(300).astype(np.float16)
    index = xm.Index(gallery[:100], path=tmp_path).add(da.from_array(gallery[100:], 100))
    assert [part.stored_type("rows") for part in index._snapshot.parts] == [np.float16] * 3
    assert_alike(xm.Index.open(tmp_path), xm.Index(gallery))


def test_codes_are_scored_again(tmp_path):
    codes, real = tied(120, "hamming"), rows(120, width=5)
    index = xm.Index(da.from_array(codes, 40), "hamming", NAMES[:120], path=tmp_path)
    wanted = xm.Index(codes, "hamming", NAMES[:120])
    for gallery in (None, real):
        options = {"n_candidates": 30, "gallery": gallery}
        assert_same(*(one.rerank(codes[:4], real[:4], **options) for one in (index, wanted)))


def test_approximate_shards_reach_the_recall_on_sorted_rows(tmp_path):
    random = np.random.default_rng(0)
    topics = random.standard_normal((60, 16))
    gallery = topics[np.arange(6000) // 100] + 0.5 * random.standard_normal((6000, 16))
    queries = 1 + random.standard_normal((500, 16))
    index = xm.Index(
        da.from_array(gallery, 3000), queries=da.from_array(queries[:200]), path=tmp_path
    )
    exact, (scores, found) = xm.Index(gallery).search(queries[200:]), index.search(queries[200:])
    recall = np.mean([np.isin(*pair) for pair in zip(found, exact[1], strict=True)])
    assert 0.95 < recall < 1 and index.recall(queries[200:]) == pytest.approx(recall)
    np.testing.assert_array_equal(scores[found == exact[1]], exact[0][found == exact[1]])
    copy = pickle.loads(pickle.dumps(index))
    assert "approximate=True" in repr(copy) and len(copy._snapshot.lists.sample) == 200


def test_a_task_that_runs_twice_or_late_changes_nothing(tmp_path, monkeypatch):
    build, calls = shard.build_on_worker, []

    def twice(*given):
        calls.append(given)
        return [build(*given), build(*given)][0]

    once = xm.Index(da.from_array(tied(90), 30), path=tmp_path / "once")
    monkeypatch.setattr(shard, "build_on_worker", twice)
    xm.Index(da.from_array(tied(90), 30), path=tmp_path / "twice")
    with pytest.raises(FileNotFoundError):
        build(*calls[0])
    assert len({len(list(path.iterdir())) for path in tmp_path.iterdir()}) == 1
    assert_alike(xm.Index.open(tmp_path / "twice", verify=True), once)


def test_a_reader_moves_on_if_a_shard_was_replaced_and_names_damage(tmp_path):
    writer = xm.Index(da.from_array(tied(90), 30), path=tmp_path)
    reader, filtering = xm.Index.open(tmp_path), xm.Index.open(tmp_path)
    writer.remove(np.arange(20))
    assert_same(reader.search(tied(3)), writer.search(tied(3)))
    with pytest.raises(ValueError, match="changed meanwhile"):
        filtering.search(tied(3), among=np.ones(90, bool))
    late, file = xm.Index.open(tmp_path), max(tmp_path.glob("*.array"))
    file.write_bytes(file.read_bytes()[::-1][1:] + b"!")
    with pytest.raises(ValueError, match=f"damaged: its file {file.name} does not have"):
        xm.Index.open(tmp_path)
    file.unlink()
    with pytest.raises(ValueError, match=f"damaged: its file {file.name} is missing"):
        late.search(tied(3))


def test_only_a_few_shards_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(shard, "_open", set())
    monkeypatch.setattr(shard, "MOST_OPEN", 2)
    index = xm.Index(da.from_array(tied(90), 30), path=tmp_path, n_threads=1)
    assert_alike(index, xm.Index(tied(90)))
    assert [part.opened() is part.opened() for part in index._snapshot.parts] == [True, True, False]


def test_without_a_path_a_gallery_that_does_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1 << 30)
    huge = da.ones((10**7, 100)).map_blocks(lambda _: pytest.fail("read"), meta=np.ones((0, 0)))
    for build in (xm.Index, xm.Index(np.ones((1, 100))).add):
        with pytest.raises(MemoryError, match=r"10,000,000 rows from Dask.*With path="):
            build(huge)


def test_workers_build_and_search_and_the_client_opens_no_shard(cluster, tmp_path, monkeypatch):
    gallery, queries, among = tied(200), tied(4, seed=1), np.arange(200) % 2 > 0
    wanted = xm.Index(gallery, ids=NAMES[:200]).search(queries, among=among)
    with monkeypatch.context() as patch:  # the workers are other processes
        patch.setattr(shard.Shard, "opened", lambda _: pytest.fail("a shard was opened"))
        with monkeypatch.context() as reading:
            reading.setattr(Rows, "__getitem__", lambda *_: pytest.fail("rows were read"))
            xm.Index(da.from_array(gallery, 50), ids=NAMES[:200], path=tmp_path)
        index = xm.Index.open(tmp_path)
        assert_same(index.search(queries, among=among), wanted)
        cluster.cancel(index._snapshot._held[cluster.id])
        assert_same(index.search(queries, among=da.from_array(among, 70)), wanted)
    with dask.config.set(scheduler="threads"):
        assert_same(index.search(queries, among=among), wanted)
    assert NAMES[1] not in index.remove(NAMES[1]).search(gallery[1], 200)[1]


def test_workers_that_cannot_see_the_folder_are_named(cluster, tmp_path):
    """A relative path stands in for storage that is not shared: they run in another directory."""
    xm.Index(da.ones((9, 2), chunks=3), path=tmp_path / "a")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setattr(Path, "absolute", lambda path: path)
        never = da.ones((9, 2)).map_blocks(lambda block: 1 / 0, meta=np.ones((0, 0)))
        with pytest.raises(FileNotFoundError, match=r"worker on .* cannot see .* same path"):
            xm.Index(never, path="c")
        with pytest.raises(FileNotFoundError, match="worker cannot see"):
            xm.Index.open("a").search([1, 1])
