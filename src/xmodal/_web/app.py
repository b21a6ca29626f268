"""The Flask application and its routes."""

import mimetypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flask import Flask, Response, abort, redirect, render_template, request
from werkzeug.exceptions import HTTPException

from xmodal._collection import Collection, Hit
from xmodal._core.pictures import PictureError
from xmodal._web import filters, showing
from xmodal._web.access import Access, protect
from xmodal._web.query import MAX_LETTERS, MAX_RESULTS, PAGE, Query, typed_filter
from xmodal._web.searching import PageSearcher, Results
from xmodal._web.suggesting import suggested_for
from xmodal._web.thumbnails import SIDES, Thumbnails, version_of

MAX_UPLOAD = 32 << 20
#: Each result's link repeats the filters, unless they have more characters than this.
_MAX_CARRIED = 500
_N_SIMILAR = 12
_VERDICTS = ("right", "wrong", "forget")
#: Python takes types from the Windows registry, which often calls a script plain text.
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def create_app(
    collection: Collection,
    names: Sequence[str] = (),
    *,
    any_address: bool = False,
    token: str | None = None,
    edit: bool = False,
) -> Flask:
    """The page. `Access` describes the arguments."""
    for suffix, kind in _STATIC_TYPES.items():
        mimetypes.add_type(kind, suffix)
    access = Access(names, any_address=any_address, token=token, edit=edit)
    app, site = Flask(__name__), _Site(collection, access)
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(
        access=access, link=access.link, typed_filter=typed_filter, can_filter=filters.can_filter
    )
    app.jinja_env.filters.update(
        bound=filters.bound,
        excerpt=showing.excerpt,
        texts=showing.value_texts,
        thousands="{:,}".format,
    )
    app.before_request(access.check)
    app.after_request(protect)
    app.add_url_rule("/", view_func=site.page)
    app.add_url_rule("/", view_func=site.drop, methods=["POST"])
    app.add_url_rule("/record", view_func=site.record)
    app.add_url_rule("/results.csv", view_func=site.download)
    app.add_url_rule("/judge", view_func=site.judge, methods=["POST"])
    app.add_url_rule("/api/search", view_func=site.search, methods=["GET", "POST"])
    app.add_url_rule("/photo", view_func=site.photo)
    app.add_url_rule("/dropped/<name>", view_func=site.dropped_photo)
    for error in HTTPException, ValueError, OSError:
        app.register_error_handler(error, site.refuse)
    return app


class _Site:
    def __init__(self, collection: Collection, access: Access) -> None:
        self.collection, self.access, self.thumbnails = collection, access, Thumbnails()
        self.searcher = PageSearcher(collection, self.thumbnails)

    def page(self) -> bytes:
        query = Query.read(request.args)
        results = self.searcher.results(query)
        can_judge = bool(self.access.edit_key and query.judged)
        return self._search_page(
            query,
            results=results,
            more=_more(query, results),
            verdicts=self.collection.verdicts(query.q[0]) if can_judge else None,
        )

    def drop(self) -> Any:
        changes = {"dropped": self._uploaded(), "like": [], "q": [], "minus": [], "mode": "both"}
        return redirect(self.access.link(**Query.read(request.args).parts(**changes)), 303)

    def record(self) -> bytes:
        """Suggestions can be slow, so the script asks for a `quick` record without them first."""
        collection, item = self.collection, self._item()
        return self._render(
            "record.html",
            item=item,
            columns=collection.columns(filters.MAX_CHOICES),
            similar=collection.search(item=[item.id], k=_N_SIMILAR),
            suggested=None if "quick" in request.args else suggested_for(collection, item.id),
        )

    def download(self) -> Response:
        hits = self.searcher.results(Query.read(request.args), whole=True).hits
        response = Response(showing.as_csv(hits).encode(errors="replace"), mimetype="text/csv")
        response.headers.set("Content-Disposition", "attachment", filename="results.csv")
        return response

    def judge(self) -> Any:
        """The form's button is named for the verdict, and its value is the item's id."""
        self.access.require_edit()
        query = Query.read(request.args)
        query.check()
        verdicts = {kind: request.form.getlist(kind) for kind in _VERDICTS}
        if query.judged is None or not any(verdicts.values()):
            abort(400, "A verdict needs one query in words, and the id of a result.")
        self.collection.judge(query.judged, **verdicts)
        if _wants_json():
            return {"verdicts": self.collection.verdicts(query.judged)}
        return redirect(self.access.link(**query.parts(k=query.k)), 303)

    def search(self) -> dict[str, Any]:
        query = Query.read(request.args)
        if request.method == "POST":
            query = replace(query, dropped=self._uploaded())
        results = self.searcher.results(query)
        fields = ("id", "score", "captions", "metadata", "matched")
        hits = [
            {field: getattr(hit, field) for field in fields}
            | {"photo": self.access.absolute_link("photo", id=hit.id) if hit.path else None}
            for hit in results.hits
        ]
        return {"count": results.count, "hits": showing.json_ready(hits)}

    def photo(self) -> Response:
        path, side = self._item().path, SIDES.get(request.args.get("size", "small"))
        if not (path and side):
            abort(404, "There is no such picture.")
        response = Response(mimetype="image/jpeg")
        response.cache_control.private = response.cache_control.no_cache = True
        try:
            response.set_etag(version := version_of(path))
            if response.make_conditional(request).status_code == 200:
                response.set_data(self.thumbnails.of_file(path, version, side))
        except (OSError, PictureError):
            abort(404, "The photo's file has gone, or can no longer be read.")
        return response

    def dropped_photo(self, name: str) -> Response:
        return Response(self.searcher.recall(name).thumbnail, mimetype="image/jpeg")

    def refuse(self, error: Exception) -> tuple[Any, int]:
        code, message = 503 if isinstance(error, OSError) else 400, str(error)
        if isinstance(error, HTTPException):
            code, message = error.code or 400, error.description or message
        if code == 413:
            message = f"A photo may have {MAX_UPLOAD >> 20} MB at most."
        if request.path not in ("/", "/record", "/judge", "/results.csv") or _wants_json():
            return {"error": message}, code
        try:
            return self._search_page(Query.read(request.args), error=message), code
        except (OSError, ValueError):  # the collection itself cannot be read
            return Response(message, mimetype="text/plain"), 503

    def _item(self) -> Hit:
        try:
            return self.collection[request.args.get("id", "")]
        except KeyError:
            abort(404, "No item has that id.")

    def _uploaded(self) -> str:
        if "photo" not in request.files:
            abort(400, "Send the picture as a form's file, named photo.")
        return self.searcher.remember(request.files["photo"].read())

    def _search_page(self, query: Query, **shown: Any) -> bytes:
        columns, size = self.collection.columns(filters.MAX_CHOICES), len(self.collection)
        controls, other_filters = filters.controls_for(columns, size, query.where)
        if query.dropped not in self.searcher.dropped:
            query = replace(query, dropped="")
        return self._render(
            "search.html",
            query=query,
            size=size,
            columns=columns,
            controls=controls,
            other_filters=other_filters,
            chips=filters.chips(query.where),
            carried=query.where if sum(map(len, query.where)) <= _MAX_CARRIED else [],
            learned=self.collection.learned,
            max_upload=MAX_UPLOAD,
            max_letters=MAX_LETTERS,
            max_results=MAX_RESULTS,
            **shown,
        )

    def _render(self, template: str, **shown: Any) -> bytes:
        name, has_encoder = self.collection.path.resolve().name, self.collection.encoder is not None
        page = render_template(template, name=name, has_encoder=has_encoder, **shown)
        return page.encode(errors="replace")  # a file's name need not be valid Unicode


def _wants_json() -> bool:
    return request.accept_mimetypes.best == "application/json"


def _more(query: Query, results: Results) -> dict[str, int] | None:
    """The changes to the address that show the next results, if there are any."""
    end = query.start + len(results.hits)
    if len(results.hits) < query.k or end >= results.count:
        return None
    if query.k < MAX_RESULTS:
        return {"k": min(query.k + PAGE, MAX_RESULTS), "start": query.start}
    return {"k": query.k, "start": end} if query.is_listing else None
