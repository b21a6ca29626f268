"""xmodal serve."""

from pathlib import Path
from typing import Any

import click

from xmodal._cli import options, photo_options
from xmodal._cli.collection import folder, open_collection
from xmodal._cli.console import examples, note, notes, show, show_json, warn


@click.command(epilog=examples("xmodal serve aerial", "xmodal serve aerial --port 8123 --edit"))
@folder
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free one (8000)."
)
@click.option("--host", default="127.0.0.1", help="0.0.0.0 opens it to your network (127.0.0.1).")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Also answer to this host name.")
@click.option("--edit", is_flag=True, help="Show buttons that store verdicts on results.")
@click.option("--no-token", is_flag=True, help="Let in whoever can reach the port.")
@photo_options.running
@options.common
def serve(
    path: Path,
    port: int,
    host: str,
    allow_host: tuple[str, ...],
    edit: bool,
    no_token: bool,
    as_json: bool,
    threads: int | None,
    **given: Any,
) -> None:
    """Serve a collection's search page to your browser.

    Open the whole address that it prints: the token in it keeps other people out. Changes made by
    'index' and 'learn' appear while it runs. Without --edit, the page changes nothing. Ctrl-C stops
    it.
    """
    from xmodal._core.extras import import_extra

    for module in ("flask", "waitress"):
        import_extra(module, "web", "The search page")
    from xmodal import _web

    note("Loading the collection and its encoder")

    def ready(address: str, token: str | None, exposed: bool) -> None:
        if exposed and no_token:
            verdicts = " and store verdicts" * edit
            warn(f"Whoever can reach this port can see every photo{verdicts}.")
        elif exposed:
            note("The token and the photos cross your network unencrypted.")
        notes().flush()
        if as_json:
            return show_json({"url": address, "token": token})
        show(f"Serving {path} at {address} (Ctrl-C stops it)")

    running = photo_options.running_keywords(given, threads) | {"verbose": False}
    collection = open_collection(path, **running)
    _web.serve(collection, host, port, ready, names=allow_host, with_token=not no_token, edit=edit)
