"""One search box: words in captions, metadata and file names, fused with the visual ranking."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import xmodal as xm
from tests.collection.standin import COLOURS, StandIn, draw

TEXTS = {
    11: "Letter to José Müller-Ørsted about the drainage of the lower field",
    22: "東京タワーの夜景",
    33: "雪后的故宫角楼",
    44: "서울에서 찍은 사진",
    55: "Fifty-five",
    66: "A quince on a ledger",
    77: "पुरानी किताब",
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """400 shades of eight colours. Of every other eight, each has its colour in a caption."""
    top, random = tmp_path_factory.mktemp("archive"), np.random.default_rng(0)
    lines = ["image,caption,number,year,donor,label"]
    for row in range(400):
        colour, described = COLOURS[row % 8], row // 8 % 2 == 0
        draw(path := top / f"p/{row:04}.ppm", colour, side=2)
        noise = random.integers(0, 70, 12)
        start, values = path.read_bytes()[:-12], np.frombuffer(path.read_bytes()[-12:], np.uint8)
        path.write_bytes(start + bytes(np.abs(values - noise).astype(np.uint8)))
        caption = TEXTS.get(row, f"mostly {colour} paint" * described)
        number = {5: "1987", 6: "1987.1", 7: "1987.10", 8: "1987-1"}.get(row, f"AB-{row}/x")
        donor = "Margaret Okafor" if row % 21 == 0 else "Blue Ivy" if row % 16 == 7 else "Ann Lee"
        lines.append(f"{row:04}.ppm,{caption},{number},{1980 + row % 10},{donor},")
        lines[-1] += colour.title() * (described and colour == "cyan")
    Path(top, "t.csv").write_text("\n".join(lines), "utf-8")
    collection = xm.Collection(top / "c", StandIn())
    with pytest.warns(UserWarning):
        collection.add(top / "p", top / "t.csv")
    yield collection
    shutil.rmtree(top)


def rows(hits):
    return [int(hit.id[:4]) for hit in hits]


@pytest.mark.parametrize(
    ("query", "row", "field"),
    [
        *[(text, 123, "number") for text in ("AB-123/x", "ab123x", "AB 123", "photo AB-123/x")],
        *[(text, row, "number") for row, text in enumerate(("1987", "1987.1", "1987.10"), 5)],
        ("1987-1", 8, "number"),
        *[(text, 321, "file name") for text in ("0321.ppm", "0321")],
        *[(text, 11, "caption") for text in ("jose muller", "ORSTED", "drainage of the lower")],
        *[(text, 11, "caption") for text in ('"lower field"', "red “lower field”", "field letter")],
        *[(text, 22, "caption") for text in ("東京", "タワー", "ﾀﾜｰ", "東京の夜景", "夜")],
        *[(text, 33, "caption") for text in ("故宫", "故宫雪后")],
        ("서울", 44, "caption"),
        ("quince", 66, "caption"),
        ("किताब", 77, "caption"),
    ],
)
def test_what_was_typed_is_found_first_and_the_hit_says_where(archive, query, row, field):
    for mode in ("both", "keywords"):
        hit = archive.search(query, mode=mode)[0]
        assert rows([hit]) == [row] and field in hit.matched
    assert hit.matched[field] in (hit.id, *hit.captions, *hit.metadata.values())


@pytest.mark.parametrize("query", ["Okafor", "margaret okafor", '"okafor"', "red Okafor"])
def test_all_the_photos_of_a_name_come_first_in_visual_order(archive, query):
    hits = archive.search(query, k=25)
    assert sorted(rows(hits[:20])) == list(range(0, 400, 21))
    assert [hit.matched.get("donor") for hit in hits[19:21]] == ["Margaret Okafor", None]
    if query.startswith("red"):
        assert [row % 8 for row in rows(hits[:3])] == [0, 0, 0]


@pytest.mark.parametrize("query", ["red", "cyan", "Cyan", "mostly lime paint", "blue"])
def test_photos_without_captions_are_not_buried(archive, query):
    """Half of each colour has it in a caption, and of cyan in a label. Blue is a name too."""
    colour = next(c for c in COLOURS if c in query.lower())
    fused, visual = (rows(archive.search(query, k=20, mode=mode)) for mode in ("both", "visual"))
    assert {row % 8 for row in fused} == {COLOURS.index(colour)} or query == "blue"
    bare = [[row for row in found if row // 8 % 2] for found in (fused, visual)]
    assert len(bare[0]) >= 6 and bare[0] == bare[1][: len(bare[0])]


@pytest.mark.parametrize("query", ["red", "Okafor", "paint ledger", "lee red", "1987", "blue"])
def test_a_longer_list_starts_with_the_shorter_and_keeps_to_its_filter(archive, query):
    for where in (None, {"year": {">=": 1985}}):
        whole = archive.search(query, k=400, where=where)
        assert len(set(rows(whole))) == archive.count(where)
        assert all(archive.search(query, k=k, where=where) == whole[:k] for k in (1, 7, 70))


def test_a_name_in_small_letters_counts_beside_other_words(archive):
    assert sorted(rows(archive.search("okafor paint", k=10))) == [
        row for row in range(0, 400, 21) if row // 8 % 2 == 0
    ]


def test_a_part_of_a_chinese_query_is_found_near_the_top(archive):
    assert 33 in rows(archive.search("故宫风景", k=4))


def test_either_kind_alone(archive):
    hits = archive.search("quince", k=400, mode="visual")
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert not any(hit.matched for hit in hits)
    assert rows(archive.search("quince", mode="keywords")) == [66]
    assert set(rows(archive.search("quince drainage", mode="keywords"))) == {11, 66}
    assert not archive.search('"ledger quince"', mode="keywords")
    assert not archive.search('"x 1981"', mode="keywords"), "a phrase stays within one field"
    with pytest.raises(ValueError, match="only words"):
        archive.search("red", item="0001.ppm", mode="keywords")


def test_weighted_terms_are_visual_but_for_exact_matches(archive):
    query = {"quince": 1, "lime": -1}
    assert rows(archive.search(query)) == rows(archive.search(query, mode="visual"))
    assert rows(archive.search("AB-123/x", item="0001.ppm"))[0] == 123


@pytest.mark.parametrize("query", ['"', "a OR", "NEAR(x y)", "x*", "text:", "-", "'; --", "\0 x0"])
def test_no_query_is_read_as_syntax(archive, query):
    assert len(archive.search(query)) == 10
    assert all(hit.matched for hit in archive.search(query, mode="keywords"))


def test_own_features_are_found_by_their_words(encoded):
    collection = xm.Collection("c")
    collection.add_features(["a", "b"], np.eye(2), np.eye(2), captions=["a pear", "a plum"])
    assert [(hit.id, hit.score) for hit in collection.search("Plum")] == [("b", None)]
    collection.add_features(["b"], [[0, 1]], [[0, 1]], captions=["a fig"])
    assert collection.search("plum", mode="keywords") == []
