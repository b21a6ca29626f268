"""The server's answers, with no browser."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import xmodal as xm
from tests.collection.standin import StandIn, draw
from tests.web.conftest import MARKUP, ODD_ID
from xmodal._web import app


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
        ("like=nope", 400, "No item"),
        ("dropped=nope", 404, "Drop it again"),
        pytest.param("q=" + "a" * 2001, 400, "2,000 letters", id="long"),
    ],
)
def test_bad_requests_name_their_cause(client, query, code, message):
    for route in ("/", "/api/search"):
        response = client.get(f"{route}?{query}")
        assert response.status_code == code and message in response.text


def test_an_empty_result_links_to_the_search_without_filters(client):
    assert '<a href="/?q=red">Remove the filters' in client.get("/?q=red&where=tone=x").text


def test_other_host_names_are_refused(odd, client):
    exposed = app.create_app(odd, any_address=True).test_client()

    def codes(client, host):
        routes = ("/", "/api/search", "/photo?id=warm/red.png", "/static/search.js")
        return {client.get(route, headers={"Host": host}).status_code for route in routes}

    for host in ("localhost:8000", "127.0.0.1", "[::1]:80", "Photos.test"):
        assert codes(client, host) == {200}
    for host in ("other.test", "localhost.other.test", "192.0.2.7"):
        assert codes(client, host) == {400}
    assert codes(exposed, "192.0.2.7:8000") == {200} and codes(exposed, "other.test") == {400}


def test_photos_are_served_by_id_only(client):
    draw("photos/private.png", "red")
    names = ("private.png", "../photos/warm/red.png", os.path.abspath("photos/warm/red.png"), "")
    assert {client.get("/photo", query_string={"id": name}).status_code for name in names} == {404}
    first = client.get("/photo?id=warm/red.png")
    again = {"If-None-Match": first.headers["ETag"]}
    assert client.get("/photo?id=warm/red.png", headers=again).status_code == 304
    Path("photos/warm/red.png").write_text("no longer a photo")
    response = client.get("/photo?id=warm/red.png", headers=again)
    assert response.status_code == 404 and str(Path.cwd()) not in response.text


def test_thumbnails_are_as_a_viewer_shows_them(encoded):
    draw("upright.png", "red", "blue", "white", "black", side=800)
    upright, exif = Image.open("upright.png"), Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "the owner"
    os.mkdir("p")
    upright.rotate(90).save("p/turned.jpg", exif=exif, comment="the owner")
    upright.convert("CMYK").save("p/cmyk.jpg")
    upright.save("p/moving.gif", save_all=True, append_images=[upright.rotate(180)])
    clear = upright.convert("RGBA")
    clear.paste((0, 255, 0, 0), (0, 400, 400, 800))
    clear.save("p/clear.png")
    Image.fromarray(np.full((800, 800), 0x4040, np.uint16)).save("p/deep.png")
    (collection := xm.Collection("c")).add("p")
    client = app.create_app(collection).test_client()
    for name in collection:
        data = client.get(f"/photo?id={name}").data
        shown = np.asarray(Image.open(io.BytesIO(data)), int)
        assert shown.shape == (384, 384, 3) and b"the owner" not in data
        expected = 0x40 if name == "deep.png" else np.asarray(upright)[::500, ::500]
        assert np.abs(shown[50::250, 50::250] - expected).max() < 8


def test_uploads_are_limited(odd, monkeypatch):
    monkeypatch.setattr(app, "MAX_UPLOAD", 1 << 20)
    monkeypatch.setattr(app, "MAX_DROPPED", 1)
    client = app.create_app(odd).test_client()
    response = upload(client, bytes(2 << 20))
    assert response.status_code == 413 and "1 MB" in response.json["error"]
    response = upload(client, b"no picture", "/")
    assert response.status_code == 400 and "cannot be read" in response.text
    assert "named photo" in client.post("/api/search").json["error"]
    photos = [Path(f"photos/cold/{colour}.png").read_bytes() for colour in ("blue", "lime")]
    links = [upload(client, data, "/").location for data in photos]
    assert [client.get(link).status_code for link in links] == [404, 200]


def test_it_only_reads(client):
    before = Path("c/collection.sqlite").read_bytes()
    assert upload(client, Path("photos/warm/red.png").read_bytes()).status_code == 200
    assert {client.open("/", method=method).status_code for method in ("PUT", "DELETE")} == {405}
    assert Path("c/collection.sqlite").read_bytes() == before


def test_collections_that_cannot_take_words(encoded):
    (own := xm.Collection("own")).add_features(["a", "b"], np.eye(2))
    page = app.create_app(own).test_client().get("/?like=a").text
    assert 'data-id="b"' in page and 'name="q"' not in page and "<img" not in page
    draw("p/a.png", "red")
    (pair := xm.Collection("pair", StandIn("eyes", "ears"))).add("p")
    assert "run learn" in app.create_app(pair).test_client().get("/?q=red").text
