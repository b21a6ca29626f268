"""Removing and updating, in every kind of index, against a plain list of items."""

import pickle
from copy import copy

import numpy as np
import pytest

import xmodal as xm
from tests.reference import retrieval as reference
from tests.search.test_index import assert_same, rows
from xmodal._core.contract import METRICS
from xmodal._search import flat, snapshot
from xmodal._search.ivf import inverted_file

KINDS = ["exact", "approximate", "exact on disk", "approximate on disk"]


@pytest.fixture(params=KINDS)
def options(request, tmp_path):
    path = tmp_path / "index" if "disk" in request.param else None
    return {"approximate": "approximate" in request.param, "path": path}


def tying_rows(count, metric, random):
    values = random.integers(-2, 3, (count, 6)).astype(np.float32)
    return np.where(values > 0, 1, -1) if metric == "hamming" else values


@pytest.mark.parametrize("metric", METRICS)
def test_any_changes_equal_a_list_of_items(options, metric, monkeypatch):
    # Lists are read to the end, so that whatever they lose or keep by mistake shows.
    monkeypatch.setattr(inverted_file.InvertedFile, "effort", lambda *_: (1e15, 1e15, 0))
    monkeypatch.setattr(inverted_file, "MOST_UNFILED", 9)
    monkeypatch.setattr(snapshot, "FEW_ALLOWED", 20)
    monkeypatch.setattr(flat, "BLOCK_VALUES", 16 * 70)
    random, named = np.random.default_rng(0), metric in ("dot", "hamming")

    def ids_of(numbers):
        return np.array([f"item {number}" for number in numbers]) if named else np.array(numbers)

    items = dict(enumerate(tying_rows(150, metric, random)))
    index = xm.Index([*items.values()], metric, ids_of([*items]) if named else None, **options)
    n_added = len(items)
    for step, count in enumerate([1, 1, 1, 12, 5, 12, 3, 30, 60, 2, 2, 2]):
        new, chosen = tying_rows(count, metric, random), random.permutation([*items])[:count]
        if step % 3 == 0:
            index.update(new, ids_of(chosen))
            items |= dict(zip(chosen, new, strict=True))
        elif step % 3 == 1:
            index.add(new, ids_of(range(n_added, n_added + count)) if named else None)
            items, n_added = items | dict(enumerate(new, n_added)), n_added + count
        else:
            index.remove(ids_of(chosen))
            items = {number: row for number, row in items.items() if number not in chosen}
        if step in (3, 9):
            index = xm.Index.open(options["path"]) if options["path"] else index
        ids, gallery = ids_of([*items]), np.array([*items.values()])
        for one in [index] if step % 4 else [index, pickle.loads(pickle.dumps(index))]:
            assert (len(one), one.ids.tolist()) == (len(ids), ids.tolist())
            for n_queries, share in ((8, 1), (1, 1), (8, 0.5), (2, 0.04)):
                queries = tying_rows(n_queries, metric, random)
                among = random.random(len(ids)) < share
                found = one.search(queries, 7, among=None if share == 1 else among)
                scores, places = reference.top_k(queries, gallery[among], metric, 7)
                np.testing.assert_array_equal(found[1], ids[among][places])
                np.testing.assert_allclose(found[0], scores, rtol=1e-6)


def test_the_number_of_a_removed_item_is_never_used_again(options):
    index = xm.Index(rows(6), **options).remove([5, 0, 4]).add(rows(1))
    assert index.ids.tolist() == [1, 2, 3, 6]
    loaded = pickle.loads(pickle.dumps(index.remove(6)))
    assert loaded.add(rows(2)).ids.tolist() == [1, 2, 3, 7, 8]


def test_a_copy_changes_on_its_own():
    index = xm.Index(rows(400)).remove(range(200))
    other = copy(index)
    index.update(rows(1), [200])
    assert other.add(rows(1)).ids[-1] == 400
    assert index.ids.tolist() == list(range(200, 400))


def test_an_emptied_index_finds_nothing_and_takes_more(options):
    index = xm.Index(rows(50), **options).remove(range(50))
    for emptied in (pickle.loads(pickle.dumps(index)), index):
        assert len(emptied) == 0
        assert [part.shape for part in emptied.search(rows(2))] == [(2, 0)] * 2
        assert emptied.add(rows(3)).search(rows(3), 1)[1].ravel().tolist() == [50, 51, 52]


def test_a_refused_change_changes_nothing(options):
    index = xm.Index(rows(9), ids=[*"abcdefghh"], **options).remove("g")
    wanted, bad = index.search(rows(3), 9), rows(2)
    bad[1, 5] = np.nan
    for change, message in [
        (lambda: index.remove(["a", "z", "g"]), "No item has the id 'z', nor 1 more"),
        (lambda: index.remove(["ab"]), "No item has the id 'ab'"),
        (lambda: index.remove([0]), "same kind as those of the index: strings"),
        (lambda: index.remove(np.ones(8, bool)), "whole numbers or all strings"),
        (lambda: index.update(rows(1), ["g"]), "No item has the id 'g'"),
        (lambda: index.update(rows(2), ["a", "a"]), "'a' is given twice"),
        (lambda: index.update(rows(1), ["h"]), "'h' names several items"),
        (lambda: index.update(rows(2), ["a"]), "2 rows need one id each"),
        (lambda: index.update(rows(1, width=3), ["a"]), "gallery has 70 columns"),
        (lambda: index.update(bad, ["a", "b"]), "NaN at row 1, column 5"),
        (lambda: index.add(bad, ["a longer id", "b"]), "NaN at row 1, column 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            change()
        assert_same(index.search(rows(3), 9), wanted)
    assert index.remove([]).remove({"h", "a"}).ids.tolist() == [*"bcdef"]


def test_a_mask_is_not_taken_for_row_numbers():
    index = xm.Index(rows(3))
    for mask in (np.array([True, False, True]), [True, False, True]):
        with pytest.raises(ValueError, match="whole numbers or all strings"):
            index.remove(mask)


def test_a_saved_index_has_nothing_of_removed_items(options):
    gallery = rows(100)
    index = xm.Index(gallery, ids=[f"photo {i}" for i in range(100)], **options)
    saved = pickle.dumps(index.remove("photo 77").update(rows(1), ["photo 5"]))
    assert gallery[6].tobytes() in saved and "photo 78".encode("utf-32-le") in saved
    for gone in (gallery[77].tobytes(), gallery[5].tobytes(), "photo 77".encode("utf-32-le")):
        assert gone not in saved


def test_codes_are_scored_again_after_changes(tmp_path):
    codes, real, queries = rows(60, "hamming"), rows(60, width=5), rows(4)
    index = xm.Index(codes, "hamming", path=tmp_path).remove([3, 9]).update(codes[:1], [20])
    codes[20], kept = codes[0], index.ids
    fresh = xm.Index(codes[kept], "hamming", kept)
    for arguments in ({"queries": queries}, {"queries": queries[:, :5], "gallery": real[kept]}):
        found, wanted = (one.rerank(np.sign(queries), **arguments) for one in (index, fresh))
        assert_same(found, wanted)


def test_one_change_does_not_copy_the_gallery():
    index = xm.Index(rows(5000))
    before = index._snapshot.prepared
    after = index.update(rows(1), [7]).remove(8).add(rows(1))._snapshot.prepared
    assert np.shares_memory(before.rows, after.rows)
