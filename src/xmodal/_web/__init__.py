"""The search page of a collection. It only reads."""

import logging
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import ip_address

from waitress.server import create_server

from xmodal._collection import Collection
from xmodal._web.app import ENCODING, MAX_UPLOAD, create_app


def serve(
    collection: Collection,
    host: str,
    port: int,
    names: Sequence[str],
    ready: Callable[[str, bool], None],
) -> None:
    """Serve until interrupted. `ready` gets the address, and whether other machines reach it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OSError(f"Cannot listen: {error.strerror}. See --port and --host.") from error
    with listener:
        address, port = listener.getsockname()[:2]
        exposed = not ip_address(address).is_loopback
        if encoder := collection.encoder:  # so that the first visitor waits for nothing
            words = ENCODING.submit(encoder.encode_texts, ["a photo"]).result()[0]
            with suppress(ValueError):  # the page explains a collection that has yet to learn
                collection.search(words)
        collection.prepare()
        app = create_app(collection, [host, *names], any_address=exposed)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # thumbnails always queue
        # Between the two limits, a refusal is the page's own, which says what the limit is.
        server = create_server(
            app, sockets=[listener], max_request_body_size=2 * MAX_UPLOAD, ident=None
        )
        ready(f"http://{f'[{host}]' if ':' in host else host}:{port}/", exposed)
        server.run()
