"""Access control: the token, the allowed host names, and links that carry the token.

The token travels in every link and never in a cookie: a browser sends a host's cookies to all its
ports, and so to any other account's server on the same machine.
"""

import re
import secrets
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlencode, urlsplit

from flask import Response, abort, request

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self'; style-src 'self'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_PREFIX = re.compile(r"(/[\w.~%@+-]+)+")


class Access:
    """Checks each request. It allows loopback's names, `names`, and optionally any IP address."""

    def __init__(
        self, names: Sequence[str], *, any_address: bool, token: str | None, edit: bool
    ) -> None:
        self.hosts = {"localhost", "127.0.0.1", "::1", *(name.lower() for name in names)}
        self.any_address, self.token = any_address, token
        #: The CSRF token for verdicts. Only our pages hold it, and other sites cannot read them.
        self.edit_key = secrets.token_urlsafe(24) if edit else None

    def check(self) -> Response | None:
        """Refuse a request that is not allowed, in plain text that reveals nothing."""
        if not self._is_own_host():
            return _refusal(400, "This server does not answer to that host name. See --allow-host.")
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        given = request.args.get("token", ""), bearer
        is_open = self.token is None or request.endpoint == "static"
        if not (is_open or any(_same(each, self.token) for each in given)):
            return _refusal(
                403, "Open the whole address that 'xmodal serve' printed, with its token."
            )
        sender = request.headers.get("Sec-Fetch-Site")
        if request.method == "POST" and sender in ("cross-site", "same-site"):
            return _refusal(403, "This server takes no forms from other sites.")
        return None

    def require_edit(self) -> None:
        if self.edit_key is None:
            abort(403, "This page only reads. 'xmodal serve --edit' lets it store verdicts.")
        if not _same(request.form.get("key", ""), self.edit_key):
            abort(403, "That verdict did not come from this server's page. Reload it and retry.")

    def link(self, route: str = "", **parts: Any) -> str:
        """A route's address. It is relative, so it holds under any proxy's path prefix."""
        given = {name: value for name, value in (parts | {"token": self.token}).items() if value}
        query = urlencode(given, doseq=True)
        return self.root() + route + (f"?{query}" if query else "")

    def absolute_link(self, route: str, **parts: Any) -> str:
        """The same from the host's root, for programs."""
        return self.link(route, **parts).removeprefix(".")

    def root(self) -> str:
        prefix = request.headers.get("X-Forwarded-Prefix", request.script_root).rstrip("/")
        return f"{prefix}/" if _PREFIX.fullmatch(prefix) else "./"

    def _is_own_host(self) -> bool:
        """Stop DNS rebinding, where another site points its name at this machine to read photos."""
        try:
            name = urlsplit("//" + request.headers.get("Host", "")).hostname or ""
            return name in self.hosts or bool(self.any_address and ip_address(name))
        except ValueError:
            return False


def protect(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _same(given: str, secret: str | None) -> bool:
    return secret is not None and secrets.compare_digest(given.encode(), secret.encode())


def _refusal(code: int, message: str) -> Response:
    return Response(message, code, mimetype="text/plain")
