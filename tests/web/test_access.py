"""Who may read the page, and who may write through it."""

import html
import io
import json
import re
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
import pytest

import xmodal as xm
from tests.cli.conftest import xmodal  # noqa: F401
from xmodal._web import app

ROUTES = (
    "/?",
    "/api/search?",
    "/results.csv?",
    "/record?id=warm/red.png",
    "/photo?id=warm/red.png",
)


@pytest.fixture
def client(odd):
    return app.create_app(odd, ["photos.test"]).test_client()


def key_of(client):
    return re.search(r'name="key" value="(.*?)"', client.get("/?q=red").text)[1]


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


def test_every_answer_has_the_security_headers(client):
    for route in (*ROUTES, "/static/search.js", "/nowhere", "/?k=0"):
        for host in "localhost", "other.test":
            headers = client.get(route, headers={"Host": host}).headers
            policy = dict(
                part.split(" ", 1) for part in headers["Content-Security-Policy"].split("; ")
            )
            assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
            assert set(policy.values()) == {"'none'", "'self'"}
            assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
            assert headers["Referrer-Policy"] == "no-referrer"
            assert headers["X-Content-Type-Options"] == "nosniff"


def test_nothing_of_the_collection_is_served_without_the_token(odd):
    client = app.create_app(odd, token="s3cret", edit=True).test_client()
    for route in ROUTES:
        assert client.get(f"{route}&token=s3cret").status_code == 200
        assert client.get(route, headers={"Authorization": "Bearer s3cret"}).status_code == 200
    for route in (*ROUTES, "/dropped/x?", "/nowhere?", "/judge?"):
        for token in "", "&token=", "&token=s3cre", "&token=é":
            for method in "GET", "POST":
                answer = client.open(route + token, method=method)
                assert answer.status_code == 403 and answer.text.startswith("Open the whole")


@pytest.mark.parametrize("headers", [{}, {"X-Forwarded-Prefix": "/my/photos"}])
def test_every_link_works_with_a_token_and_under_a_proxys_prefix(odd, headers):
    client = app.create_app(odd, token="s3cret").test_client()
    photo = {"photo": (io.BytesIO(Path("photos/warm/red.png").read_bytes()), "x.png")}
    dropped = client.post("/?token=s3cret&where=tone=warm", data=photo, headers=headers).location
    links = {dropped}
    for page in dropped, "./record?id=warm/red.png&token=s3cret":
        text = client.get(page.removeprefix("/my/photos").lstrip("."), headers=headers).text
        links |= set(map(html.unescape, re.findall(r'(?:href|src)="([^#].*?)"', text)))
    assert len(links) > 20
    for link in links:
        assert (path := urljoin("/my/photos/", link)).startswith("/my/photos/")
        assert client.get(path.removeprefix("/my/photos")).status_code == 200
    (hit,) = client.get("/api/search?token=s3cret&k=1", headers=headers).json["hits"]
    assert hit["photo"].startswith(headers.get("X-Forwarded-Prefix", "") + "/photo?")


def test_a_prefix_cannot_point_at_another_site(client):
    for prefix in "//other.test", "https://other.test", "/\\other.test":
        assert "other.test" not in client.get("/", headers={"X-Forwarded-Prefix": prefix}).text


def test_it_only_reads_unless_asked(client, odd):
    before = Path("c/collection.sqlite").read_bytes()
    assert {client.get(route).status_code for route in ROUTES} == {200}
    assert "Wrong" not in client.get("/?q=red").text
    refused = client.post("/judge?q=red", data={"right": "warm/red.png", "key": ""})
    assert refused.status_code == 403 and "--edit" in refused.text
    assert {client.open("/", method=method).status_code for method in ("PUT", "DELETE")} == {405}
    assert Path("c/collection.sqlite").read_bytes() == before and not odd.verdicts("red")


def test_verdicts_come_only_from_the_page_itself(odd):
    client = app.create_app(odd, edit=True).test_client()
    form = {"wrong": "warm/red.png", "key": key_of(client)}
    other_key = key_of(app.create_app(odd, edit=True).test_client())
    refused = [
        client.post("/judge?q=red", data={"wrong": "warm/red.png"}),
        client.post("/judge?q=red", data=form | {"key": other_key}),
        client.post("/judge?q=red", data=form, headers={"Sec-Fetch-Site": "cross-site"}),
        client.post("/judge?q=red", data=form, headers={"Sec-Fetch-Site": "same-site"}),
        client.get("/judge", query_string=form | {"q": "red"}),
        client.post("/judge?q=red&q=blue", data=form),
    ]
    assert [each.status_code for each in refused] == [403, 403, 403, 403, 405, 400]
    assert not odd.verdicts("red")
    assert client.post("/judge?q=red&k=9", data=form).location == "./?q=red&k=9"
    assert odd.verdicts("red") == {"warm/red.png": False}


def test_serve_names_a_missing_extra_and_a_busy_port(xmodal, colours, monkeypatch):  # noqa: F811
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "--port" in xmodal.error(f"serve c --port {busy.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "waitress", None)
    assert "[web]" in xmodal.error("serve c")


#: The command line, in which a file named "stop" is Ctrl-C. As on Windows, another thread gets it.
INTERRUPTIBLE = """
import os, signal, threading, time
from xmodal._cli import main

def watch():
    while not os.path.exists("stop"):
        time.sleep(0.1)
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with none
threading.Thread(target=watch, daemon=True).start()
main()
"""


@pytest.mark.parametrize(("options", "bare"), [([], 403), (["--no-token"], 200)])
def test_serve_listens_on_loopback_until_interrupted(encoded, options, bare):
    def get(path):
        (connection := HTTPConnection(ready["url"].split("/")[2])).request("GET", path)
        with connection.getresponse() as answer:
            return answer.status, answer.read()

    xm.Collection("c").add_features(["a", "b"], np.eye(2))
    command = [sys.executable, "-c", INTERRUPTIBLE, "serve", "c", "--port", "0", "--json"]
    with subprocess.Popen(command + options, stdout=subprocess.PIPE) as server:
        try:
            ready = json.loads(server.stdout.readline())
            assert re.fullmatch(r"http://127.0.0.1:\d+/(\?token=[\w-]{32})?", ready["url"])
            assert ready["url"].endswith(ready["token"] or "/") and get("/")[0] == bare
            hits = json.loads(get(f"/api/search?like=a&token={ready['token']}")[1])["hits"]
            assert [hit["id"] for hit in hits] == ["b"]
            Path("stop").touch()
            assert server.wait(60) == 0
        finally:
            server.kill()
