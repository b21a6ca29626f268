"""xmodal serve."""

from pathlib import Path
from typing import Any

import click

from xmodal._cli import options, photo_options
from xmodal._cli.collection import folder, open_collection
from xmodal._cli.console import examples, note, notes, show, show_json, warn


@click.command(epilog=examples("xmodal serve aerial", "xmodal serve aerial --port 8123"))
@folder
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free one (8000)."
)
@click.option("--host", default="127.0.0.1", help="0.0.0.0 opens it to your network (127.0.0.1).")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Also answer to this host name.")
@photo_options.running
@options.common
def serve(
    path: Path,
    port: int,
    host: str,
    allow_host: tuple[str, ...],
    as_json: bool,
    threads: int | None,
    **given: Any,
) -> None:
    """Serve a collection's search page, until Ctrl-C.

    The page only reads, and shows what 'index' and 'learn' change meanwhile.
    """
    from xmodal._core.extras import import_extra

    for module in ("flask", "waitress"):
        import_extra(module, "web", "The search page")
    from xmodal import _web

    note("Loading the collection and its encoder")

    def ready(address: str, exposed: bool) -> None:
        if exposed:
            warn("There is no password: whoever can reach this port can see every photo.")
        notes().flush()
        if as_json:
            return show_json({"url": address})
        show(f"Serving {path} at {address} (Ctrl-C stops it)")

    running = photo_options.running_keywords(given, threads) | {"verbose": False}
    _web.serve(open_collection(path, **running), host, port, allow_host, ready)
