"""The search page of a collection."""

import logging
import secrets
import socket
from collections.abc import Callable, Sequence
from ipaddress import ip_address

from waitress.server import create_server

from xmodal._collection import Collection
from xmodal._web.app import MAX_UPLOAD, create_app
from xmodal._web.searching import ENCODING

#: Most of these wait for a picture to be decoded. There are enough that a search finds one free.
_THREADS = 64


def serve(
    collection: Collection,
    host: str,
    port: int,
    ready: Callable[[str, str | None, bool], None],
    *,
    names: Sequence[str] = (),
    with_token: bool = True,
    edit: bool = False,
) -> None:
    """Serve until interrupted.

    `ready` gets the address, its token, and whether other machines can reach it.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OSError(f"Cannot listen: {error.strerror}. See --port and --host.") from error
    with listener:
        address, port = listener.getsockname()[:2]
        exposed = not ip_address(address).is_loopback
        ENCODING.submit(collection.prepare).result()  # so that the first visitor waits for nothing
        token = secrets.token_urlsafe(24) if with_token else None
        app = create_app(collection, [host, *names], any_address=exposed, token=token, edit=edit)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        # waitress allows twice our limit, so most large uploads get our own, clearer error.
        server = create_server(
            app,
            sockets=[listener],
            threads=_THREADS,
            max_request_body_size=2 * MAX_UPLOAD,
            ident=None,
        )
        site = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        ready(f"{site}?token={token}" if token else site, token, exposed)
        server.run()
