"""The routes. A search is wholly in its address, so that a link repeats it."""

import hashlib
import io
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlencode, urlsplit

from flask import Flask, Response, abort, redirect, render_template, request
from werkzeug.exceptions import HTTPException

from xmodal._collection import MINUS, Collection, Hit, PictureError, read_where, thumbnail

MAX_UPLOAD, MAX_LETTERS = 32 << 20, 2000
#: Results come a page at a time, up to a limit.
PAGE, MAX_RESULTS = 24, 480
#: A column with more values than this gets no menu. Its filter still works in an address.
MAX_CHOICES = 300
#: The latest dropped photos are remembered, as a vector and a thumbnail, in memory only.
MAX_DROPPED = 64
#: The one thread that runs the encoder. Each caller of torch gets threads of its own, and several
#: such teams slow one another even while idle.
ENCODING = ThreadPoolExecutor(1)
SIDES = {"small": 384, "large": 2048}

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self'; style-src 'self'; "
    "script-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(
    collection: Collection, names: Sequence[str] = (), *, any_address: bool = False
) -> Flask:
    """The page. It answers to loopback's names, to `names`, and perhaps to any IP address."""
    app, site = Flask(__name__), _Site(collection)
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD
    app.jinja_env.globals["link"] = _link
    hosts = {"localhost", "127.0.0.1", "::1", *(name.lower() for name in names)}

    @app.before_request
    def check_host() -> Response | None:
        """Another site can point its own name at this machine, and would then read the photos."""
        try:
            name = urlsplit("//" + request.headers.get("Host", "")).hostname or ""
            if name in hosts or (any_address and ip_address(name)):
                return None
        except ValueError:
            pass
        message = "This server does not answer to that host name. See --allow-host."
        return Response(message, 400, mimetype="text/plain")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    app.add_url_rule("/", view_func=site.page)
    app.add_url_rule("/", view_func=site.drop, methods=["POST"])
    app.add_url_rule("/api/search", view_func=site.search, methods=["GET", "POST"])
    app.add_url_rule("/photo", view_func=site.photo)
    app.add_url_rule("/dropped/<name>", view_func=site.dropped_photo)
    app.register_error_handler(HTTPException, site.refuse)
    app.register_error_handler(ValueError, site.refuse)
    return app


class _Site:
    def __init__(self, collection: Collection) -> None:
        self.collection, self.lock = collection, threading.Lock()
        self.dropped: dict[str, tuple[Any, bytes]] = {}

    def page(self) -> str:
        hits, k = self._hits(request.args.get("dropped"))
        return self._render(
            hits=hits, more=len(hits) == k < MAX_RESULTS and min(k + PAGE, MAX_RESULTS)
        )

    def drop(self) -> Any:
        name = self._remember()
        return redirect(_link(dropped=name, like=None, q=None, minus=None, k=None), 303)

    def search(self) -> dict[str, Any]:
        name = self._remember() if request.method == "POST" else request.args.get("dropped")
        fields = ("id", "score", "captions", "metadata")
        return {
            "hits": [
                {field: getattr(hit, field) for field in fields}
                | {"photo": f"/photo?{urlencode({'id': hit.id})}" if hit.path else None}
                for hit in self._hits(name)[0]
            ]
        }

    def photo(self) -> Any:
        """An item's picture, drawn afresh: no bytes of a file are sent, nor its EXIF data."""
        name, side = request.args.get("id", ""), SIDES.get(request.args.get("size", "small"))
        try:
            path = self.collection[name].path
            if not (path and side):
                abort(404, "There is no such picture.")
            status = path.stat()
            response = Response(mimetype="image/jpeg")
            response.set_etag(f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}")
            response.cache_control.private = response.cache_control.no_cache = True
            if response.make_conditional(request).status_code == 200:
                response.set_data(_jpeg(path, side))
            return response
        except KeyError:
            abort(404, "No item has that id.")
        except (OSError, PictureError):
            abort(404, "The photo's file has gone, or can no longer be read.")

    def dropped_photo(self, name: str) -> Response:
        return Response(self._recall(name)[1], mimetype="image/jpeg")

    def refuse(self, error: Exception) -> tuple[Any, int]:
        code, message = getattr(error, "code", 400), getattr(error, "description", str(error))
        if code == 413:
            message = f"A photo may have {MAX_UPLOAD >> 20} MB at most."
        if request.path != "/":
            return {"error": message}, code
        return self._render(error=message), code

    def _hits(self, dropped: str | None) -> tuple[list[Hit], int]:
        ask = request.args
        k = ask.get("k", str(PAGE))
        if not (k.isdecimal() and len(k) < 9 and 1 <= int(k) <= MAX_RESULTS):
            abort(400, f"k must be a whole number from 1 to {MAX_RESULTS}.")
        terms = [(text.strip(), 1.0) for text in ask.getlist("q")]
        terms += [(text.strip(), MINUS) for text in ask.getlist("minus")]
        if sum(len(text) for text, _ in terms) > MAX_LETTERS:
            abort(400, f"A query may have {MAX_LETTERS:,} letters at most.")
        query = {
            "text": [term for term in terms if term[0]],
            "image": [self._recall(dropped)[0]] if dropped else [],
            "item": list(filter(None, ask.getlist("like"))),
        }
        where = read_where(filter(None, ask.getlist("where")))
        if not any(query.values()):
            return self.collection.search(k=int(k), where=where), int(k)
        search, learned = self.collection.search, ask.get("model") != "untrained"
        found = ENCODING.submit(lambda: search(**query, k=int(k), where=where, learned=learned))
        return found.result(), int(k)

    def _remember(self) -> str:
        if "photo" not in request.files:
            abort(400, "Send the picture as a form's file, named photo.")
        if (encoder := self.collection.encoder) is None:
            abort(400, "This collection has no encoder, so it cannot read a photo.")
        data = request.files["photo"].read()
        name = hashlib.sha256(data).hexdigest()[:20]
        with self.lock:  # one at a time, which bounds the memory that decoding takes
            known = self.dropped.pop(name, None)
            self.dropped[name] = known or (
                ENCODING.submit(encoder.encode_images, [data]).result()[0],
                _jpeg(data, SIDES["small"]),
            )
            if len(self.dropped) > MAX_DROPPED:
                del self.dropped[next(iter(self.dropped))]
        return name

    def _recall(self, name: str) -> tuple[Any, bytes]:
        return self.dropped.get(name) or abort(404, "That photo was not kept. Drop it again.")

    def _render(self, **shown: Any) -> str:
        collection, ask = self.collection, request.args
        menus = {
            name: dict(sorted(column.values.items()))
            for name, column in collection.columns(MAX_CHOICES).items()
            if "=" not in name and column.n_values <= MAX_CHOICES
        }
        filters = list(filter(None, ask.getlist("where")))
        in_menus = {
            name: next((f"{name}={v}" for v in values if f"{name}={v}" in filters), None)
            for name, values in menus.items()
        }
        return render_template(
            "search.html",
            name=collection.path.name,
            size=len(collection),
            learned=collection.learned,
            has_encoder=collection.encoder is not None,
            menus=menus,
            other_filters=[each for each in filters if each not in in_menus.values()],
            in_menus=in_menus,
            dropped=ask.get("dropped") if ask.get("dropped") in self.dropped else None,
            max_upload=MAX_UPLOAD,
            max_letters=MAX_LETTERS,
            **shown,
        )


def _link(**changes: Any) -> str:
    """The address of this search with some parts replaced. None removes one."""
    parts = request.args.to_dict(flat=False) | changes
    return "/?" + urlencode({name: v for name, v in parts.items() if v and v != [""]}, doseq=True)


def _jpeg(source: Any, side: int) -> bytes:
    picture, file = thumbnail(source, side), io.BytesIO()
    picture.info.clear()
    picture.save(file, "JPEG", quality=85)
    return file.getvalue()
