"""Queries and filters, against plain NumPy."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import xmodal as xm
from tests.collection.standin import unit
from xmodal._collection import gallery

pytestmark = pytest.mark.usefixtures("encoded")


def ids(hits):
    return [hit.id for hit in hits]


@pytest.mark.parametrize(("k", "found"), [(3, 3), (10, 5)])
def test_a_filter_applies_before_the_top_k(k, found):
    angles = np.linspace(0, 3, 100)
    collection = xm.Collection("c")
    rows = np.column_stack([np.cos(angles), np.sin(angles)])
    collection.add_features(range(100), rows, metadata={"far": np.arange(100) >= 95})
    hits = collection.search(image=[1, 0], k=k, where={"far": True})
    assert ids(hits) == [str(row) for row in range(95, 95 + found)]
    np.testing.assert_allclose([hit.score for hit in hits], rows[95 : 95 + found, 0], atol=1e-6)


def test_filters(colours):
    def found(**where):
        return {Path(name).stem for name in ids(colours.search("red", where=where))}

    assert found(tone="warm") == found(folder="warm") == {"red", "yellow", "magenta"}
    assert found(tone="warm", year=2021) == found(tone="warm", year="2021") == {"yellow"}
    assert len(found(year=[2020.0, np.int64(2021)])) == 8
    assert found(tone="war") == found(tone="' OR 1=1 --") == set()
    with pytest.raises(ValueError, match=r"'colour'.*tone, year"):
        found(colour="red")


def test_metadata_keeps_its_types_and_lists_match_by_any_member():
    table = pd.DataFrame({"n": [1, 2], "x": [0.5, np.nan], "tags": [["a", "b"], np.array(["b"])]})
    (collection := xm.Collection("c")).add_features(["p", "q"], np.eye(2), metadata=table)
    assert collection["p"].metadata == {"n": 1, "x": 0.5, "tags": ["a", "b"]}
    assert collection["q"].metadata == {"n": 2, "tags": ["b"]}
    assert ids(collection.search(image=[1, 1], where={"tags": "a"})) == ["p"]


def test_every_form_of_a_photo_finds_it(colours):
    path = Path("photos/cold/cyan.png")
    image = Image.open(path)
    for form in (path, str(path), path.read_bytes(), image, np.asarray(image), [(image, 2)]):
        hit = colours.search(image=form, k=1)[0]
        assert hit.id == "cold/cyan.png" and hit.score == pytest.approx(1)
    assert hit.path == path.resolve() and hit.metadata == {"tone": "cold", "year": "2021"}


def test_a_stored_item_is_a_query_that_needs_no_encoder(colours, encoded):
    hits = colours.search(item="warm/red.png")
    assert not encoded and hits == colours.search(image="photos/warm/red.png")[1:]


def test_weighted_terms_add_up(colours):
    assert ids(colours.search({"red": 1, "blue": 1, "lime": -1}, k=1)) == ["warm/magenta.png"]
    rows, terms = np.random.default_rng(0).normal(size=(2, 50, 6))
    (own := xm.Collection("own")).add_features(range(50), rows)
    query = unit(2 * unit(terms[0]) - 0.5 * unit(terms[1]) + unit(rows[7]))
    expected = np.array([unit(row) @ query for row in rows])
    hits = own.search(image=[(terms[0], 2), (terms[1], -0.5)], item=7, k=50)
    assert ids(hits) == [str(row) for row in np.argsort(-expected) if row != 7]
    np.testing.assert_allclose(
        [h.score for h in hits], expected[list(map(int, ids(hits)))], atol=1e-6
    )


def test_a_photo_does_not_drown_the_words_beside_it():
    rows = np.random.default_rng(0).normal(size=(200, 3)) * [1, 0.02, 0] + [0, 0, 30]
    (collection := xm.Collection("c")).add_features(range(200), rows)
    best = rows[list(map(int, ids(collection.search(text=[0, 1, 0], image=[1, 0, 0]))))]
    assert (best.mean(axis=0)[:2] > rows.std(axis=0)[:2]).all()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "nothing to search for"),
        ({"text": " "}, "empty"),
        ({"text": "red", "k": 0}, "k must"),
        ({"text": {"red": np.nan}}, "finite"),
        ({"text": [("red", 1), ("red", -1)]}, "cancel out"),
        ({"text": ["red"] * 65}, "64 terms"),
        ({"item": "red.png"}, "No item has the id"),
        ({"image": "captions.csv"}, "captions.csv cannot be read"),
        ({"image": [1.0, 2.0]}, "has 2 values.* 12"),
        ({"text": "red", "where": "tone=warm"}, "dict from column to value"),
    ],
)
def test_bad_queries(colours, query, message):
    with pytest.raises((ValueError, TypeError), match=message):
        colours.search(**query)


def test_own_features_are_replaced_by_id_and_bad_ones_change_nothing():
    collection = xm.Collection("c")
    collection.add_features(["a", "b"], np.eye(2), np.eye(2), captions=["A", "B"])
    assert ids(collection.search([1, 0.5])) == ["a", "b"]
    collection.add_features(["a", "c"], [[-1, 0], [1, 0]])
    hits = collection.search([1, 0.5])
    assert [(hit.id, hit.captions) for hit in hits] == [("c", []), ("b", ["B"]), ("a", ["A"])]
    for arguments, keywords, message in [
        ((["d", "d"], np.eye(2)), {}, "all different"),
        ((["d"], np.ones((1, 3))), {}, "3 columns.* 2"),
        ((["d"], [[np.nan, 1]]), {}, "NaN"),
        ((["d"], [[1e300, 1]]), {}, "float32"),
        ((["d"], [[1, 1]], np.eye(2)), {}, "owner must"),
        ((["d"], [[1, 1]], np.eye(2)), {"owner": [0, -1]}, "owner must"),
        ((["d"], [[1, 1]], np.ones((1, 5))), {}, "text has 5 columns"),
        ((["d"], [[1, 1]]), {"metadata": {"x": [1, 2]}}, "2 rows, for 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            collection.add_features(*arguments, **keywords)
    assert collection.search([1, 0.5]) == hits and collection.encoder is None


def test_photos_and_own_features_do_not_mix(colours):
    with pytest.raises(ValueError, match="has an encoder"):
        xm.Collection("c").add_features(["a"], np.ones((1, 12)))
    (own := xm.Collection("own")).add_features(["a"], np.ones((1, 12)))
    for call in (lambda: own.add("photos"), lambda: own.search("red")):
        with pytest.raises(ValueError, match="has no encoder"):
            call()


def test_a_tensor_is_a_query():
    torch = pytest.importorskip("torch")
    (collection := xm.Collection("c")).add_features(["a", "b"], np.eye(2))
    vector = torch.tensor([0.1, 1.0], requires_grad=True)
    for query in (vector, vector.bfloat16(), vector[None], [(vector, 2)]):
        assert ids(collection.search(image=query)) == ids(collection.search(query)) == ["b", "a"]


def test_a_reader_follows_edits_and_reads_only_what_changed(monkeypatch):
    random, names = np.random.default_rng(0), [str(row) for row in range(300)]
    rows = dict(zip(names, random.normal(size=(300, 8)), strict=True))
    years = dict.fromkeys(names, 2000)
    writer, reader = xm.Collection("c"), xm.Collection("c")
    writer.add_features(names, list(rows.values()), metadata={"year": list(years.values())})
    reader.prepare()
    read, verified = [], gallery.verified
    monkeypatch.setattr(gallery, "verified", lambda *row: read.append(1) or verified(*row))
    for step in range(30):
        name, query = str(random.integers(320)), random.normal(size=8)
        if step % 3 == 0 and name in rows:
            writer.remove(name)
            del rows[name], years[name]
        else:
            rows[name], years[name] = query + 0.1, 2000 + step % 2
            writer.add_features([name], [rows[name]], metadata={"year": [years[name]]})
        read.clear()
        hits = reader.search(image=query, k=5, where={"year": {"<": 2001}})
        scores = {name: unit(row) @ query for name, row in rows.items() if years[name] < 2001}
        assert ids(hits) == sorted(scores, key=scores.get, reverse=True)[:5] and len(read) < 20
        assert hits == xm.Collection("c").search(image=query, k=5, where={"year": 2000})


def test_a_large_collection_builds_its_index_for_its_captions(monkeypatch):
    random = np.random.default_rng(0)
    image = random.normal(size=(3000, 16)) + 4 * random.normal(size=(30, 16)).repeat(100, axis=0)
    text = image + random.normal(size=image.shape) + 3
    (collection := xm.Collection("c")).add_features(range(3000), image, text)
    exact = [collection.search(query, k=5) for query in text[::100]]
    monkeypatch.setattr(gallery, "LARGE", 3000)
    (collection := xm.Collection("c")).prepare()
    assert "approximate=True" in repr(collection._gallery._indexes)
    found = [hit for query in text[::100] for hit in collection.search(query, k=5)]
    assert np.mean([hit in found for hits in exact for hit in hits]) > 0.9
    collection.remove(exact[0][0].id)
    assert exact[0][0] not in collection.search(text[0], k=5)


def test_a_first_search_builds_no_index_and_imports_nothing_slow():
    xm.Collection("c").add_features(range(200), np.random.default_rng(0).normal(size=(200, 4)))
    script = (
        "import sys, xmodal._cli as cli; cli.main(['find', 'c', '--like', '7'], standalone_mode=0);"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {
        "scipy",
        "sklearn",
        "numba",
        "pandas",
        "torch",
        "PIL",
        "xmodal._search.index",
    }
