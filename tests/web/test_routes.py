"""The server's answers, with no browser."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest

import xmodal as xm
from tests.collection.standin import StandIn, draw
from tests.web.conftest import MARKUP, ODD_ID
from xmodal._web import app, searching, showing


@pytest.fixture
def client(odd):
    return app.create_app(odd, ["photos.test"]).test_client()


def ids(response):
    return [hit["id"] for hit in response.json["hits"]]


def upload(client, data, address="/api/search"):
    return client.post(address, data={"photo": (io.BytesIO(data), "x.png")})


def test_the_json_route_is_the_collections_search(client, odd):
    got = client.get("/api/search?q=red&q=blue&minus=lime&where=tone=warm&where=year=2020&k=5")
    hits = odd.search({"red": 1, "blue": 1, "lime": -0.5}, where={"tone": "warm", "year": 2020})
    assert [(hit["id"], hit["score"]) for hit in got.json["hits"]] == [
        (h.id, h.score) for h in hits
    ]
    assert len(hits) == 2 and str(Path.cwd()) not in got.text
    (hit,) = upload(client, Path("photos", ODD_ID).read_bytes(), "/api/search?k=1").json["hits"]
    assert (hit["id"], hit["captions"]) == (ODD_ID, [MARKUP])
    assert client.get(hit["photo"]).mimetype == "image/jpeg"
    assert ids(client.get("/api/search?like=warm/yellow.png&k=1")) == [ODD_ID]


@pytest.mark.parametrize(
    ("query", "code", "message"),
    [
        *((f"k={k}", 400, "k must") for k in ("0", "481", "x", "²")),
        ("where=tone", 400, "COLUMN=VALUE"),
        ("where=hue=1", 400, "tone, year"),
        ("where=year>=soon", 400, "a number"),
        ("sort=hue", 400, "tone, year"),
        ("mode=x", 400, "both, visual, keywords"),
        ("q=red&start=5", 400, "only with no query"),
        ("like=nope", 400, "No item"),
        ("dropped=nope", 404, "Drop it again"),
        pytest.param("q=" + "a" * 2001, 400, "2,000 letters", id="long"),
    ],
)
def test_bad_requests_name_their_cause(client, query, code, message):
    for route in ("/", "/api/search", "/results.csv"):
        response = client.get(f"{route}?{query}")
        assert response.status_code == code and message in response.text


def test_an_empty_result_links_to_the_search_without_filters(client):
    assert '<a href="./?q=red">Remove the filters' in client.get("/?q=red&where=tone=x").text


def test_uploads_are_limited(odd, monkeypatch):
    monkeypatch.setattr(app, "MAX_UPLOAD", 1 << 20)
    monkeypatch.setattr(searching, "MAX_DROPPED", 1)
    client = app.create_app(odd).test_client()
    response = upload(client, bytes(2 << 20))
    assert response.status_code == 413 and "1 MB" in response.json["error"]
    response = upload(client, b"no picture", "/")
    assert response.status_code == 400 and "cannot be read" in response.text
    assert "named photo" in client.post("/api/search").json["error"]
    photos = [Path(f"photos/cold/{colour}.png").read_bytes() for colour in ("blue", "lime")]
    links = [upload(client, data, "/").location.lstrip(".") for data in photos]
    assert [client.get(link).status_code for link in links] == [404, 200]


def test_collections_that_cannot_take_words(encoded):
    (own := xm.Collection("own")).add_features(["a", "b"], np.eye(2))
    page = app.create_app(own).test_client().get("/?like=a").text
    assert 'data-id="b"' in page and 'name="photo"' not in page and "<img" not in page
    draw("p/a.png", "red")
    (pair := xm.Collection("pair", StandIn("eyes", "ears"))).add("p")
    assert "learn" in app.create_app(pair).test_client().get("/api/search?q=red").json["error"]
    assert app.create_app(pair).test_client().get("/record?id=a.png").status_code == 200


def test_a_listing_is_counted_sorted_and_goes_on_to_its_end(archive):
    client = app.create_app(archive).test_client()
    got = client.get("/api/search?min.year=1910&max.year=1911&where=box!=box 4&sort=-number&k=3")
    assert (got.json["count"], ids(got)) == (18, ["i119", "i118", "i117"])
    assert "k=48" in client.get("/").text
    assert "k=480&amp;start=480" in client.get("/?k=480").text
    last = client.get("/?k=480&start=480").text
    assert "481 to 600 of 600 items" in last and "Next<" not in last and 'data-id="i599"' in last


def test_each_kind_of_search_says_what_matched(client):
    def matched(mode):
        hits = client.get(f"/api/search?q=magenta&mode={mode}").json["hits"]
        return [sorted(hit["matched"]) for hit in hits]

    assert matched("keywords") == [["caption", "file name"]]
    assert matched("visual") == [[]] * 9
    assert matched("both") == [["caption", "file name"], *[[]] * 8]
    page = client.get("/?q=MAGENTA&mode=keywords").text
    assert "all <mark>magenta</mark>" in page and "1 match " in page


@pytest.mark.parametrize(
    ("text", "query", "shown"),
    [
        ("A <Café> by a cafeteria", "a cafe", "A &lt;<mark>Café</mark>&gt; by a cafeteria"),
        (
            "Straße e\u0301te\u0301!",
            "STRASSE été",
            "<mark>Straße</mark> <mark>e\u0301te\u0301</mark>!",
        ),
        ("黒い猫がいる", "猫", "黒い<mark>猫</mark>がいる"),
        ("IMG_12.jpg", "12 (", "IMG_<mark>12</mark>.jpg"),
        ("x " * 200 + "mill", "mill", "…" + "x " * 20 + "<mark>mill</mark>"),
    ],
    ids=range(5),
)
def test_the_words_of_a_query_are_marked(text, query, shown):
    assert showing.excerpt(text, [query]) == shown


def test_only_useful_filters_are_offered(archive):
    page = app.create_app(archive).test_client().get("/?where=year>=1950&where=box=box 3").text
    aside = page[page.index("<aside") : page.index("</aside>")]
    assert re.findall(r' name="(.*?)"', aside) == [
        *("where", "is.tags", "min.year", "max.year", "min.day", "max.day")
    ]
    assert re.findall(r'value="box=box (\d+)', aside) == list(map(str, range(12)))
    assert 'name="min.year" value="1950"' in aside and 'value="box=box 3" selected' in aside


def test_the_page_grows_no_faster_than_its_filters(archive):
    client = app.create_app(archive).test_client()
    wanted = {"where": [f"number=AB-{row}" for row in range(1000)], "k": 96}
    page = client.get("/", query_string=wanted)
    assert "600 items" in page.text and "and 997 more" in page.text and len(page.data) < 300_000
    unknown = client.get("/", query_string={"where": [f"c{row}=1" for row in range(1000)]})
    assert unknown.status_code == 400 and len(unknown.data) < 600_000


def test_the_download_has_every_match_and_no_formula(client, archive):
    def rows(client, query):
        response = client.get(f"/results.csv?{query}")
        assert response.headers["Content-Disposition"].startswith("attachment")
        assert response.text.startswith("\ufeff")
        return list(csv.DictReader(io.StringIO(response.text[1:], newline="")))

    found = rows(client, "q=orange+red&k=9")
    assert [row["id"] for row in found] == ids(client.get("/api/search?q=orange+red&k=9"))
    assert {row["id"]: row["caption"] for row in found}[ODD_ID] == MARKUP
    values = {"=head": "@SUM(A1)", "id": "-2+3", "depth": "-1.50", "tags": ["+a", "b"]}
    archive.add_features(["=1+1"], np.ones((1, 4)), metadata=[values])
    found = rows(app.create_app(archive).test_client(), "k=2")
    assert len(found) == 601 and {key: cell for key, cell in found[-1].items() if cell} == {
        "id": "'=1+1",
        "'=head": "'@SUM(A1)",
        "id (metadata)": "'-2+3",
        "depth": "-1.50",
        "tags": "'+a; b",
    }


def test_infinity_is_valid_json(encoded):
    (own := xm.Collection("own")).add_features(["a"], [[1.0]], metadata=[{"far": [float("inf")]}])
    answer = app.create_app(own).test_client().get("/api/search").text
    (hit,) = json.loads(answer, parse_constant=pytest.fail)["hits"]
    assert hit["metadata"] == {"far": ["Infinity"]}
    assert showing.json_ready({"a": [-np.inf, np.nan]}) == {"a": ["-Infinity", None]}


def test_a_record_has_suggestions_and_similar_photos(client, odd):
    def section(name):
        page = client.get("/record?id=cold/blue.png").text
        return page[page.index(f'<section class="{name}"') :].partition("</section>")[0]

    similar = [hit.id for hit in odd.search(item="cold/blue.png", k=3)]
    assert re.findall(r'alt="(.*?)"', section("similar"))[:3] == similar
    assert "Suggested captions" in section("suggested")
    Path("tags.csv").write_text("image,Tags\nwarm/red.png,red\ncold/cyan.png,blue")
    odd.add("photos", "tags.csv", caption_column=False)
    before = Path("c/collection.sqlite").read_bytes()
    assert re.findall("<bdi>(.*?)</bdi>", section("suggested")) == ["blue", "red"]
    assert Path("c/collection.sqlite").read_bytes() == before
    assert client.get("/record?id=nope").status_code == 404
