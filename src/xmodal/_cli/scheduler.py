"""--scheduler: running a command's work on a Dask cluster."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Any

import click

from xmodal import __version__
from xmodal._cli.console import note
from xmodal._core.extras import import_extra
from xmodal._core.paths import patiently

#: The seconds allowed for reaching the scheduler, and again for its first worker to join.
PATIENCE = 10.0
#: Of a folder, the workers are asked about this many files.
_FILES_CHECKED = 20


def option(command: Callable[..., None]) -> Any:
    """Add --scheduler. The command gets `client`, which is None without it."""

    @click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Work on the Dask cluster at this address, such as tcp://host:8786. Its workers must "
        "see the files at the same paths.",
    )
    @wraps(command)
    def run(scheduler: str | None, **given: Any) -> None:
        if scheduler is None:
            return command(client=None, **given)
        with _connected(scheduler) as client:
            return command(client=client, **given)

    return run


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    if not address.strip():  # Dask would start a cluster of its own
        raise ValueError("--scheduler is empty. Give an address such as tcp://host:8786.")
    import_extra("dask.array", "dask", "--scheduler")
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        _require_scheduler(distributed, address)
        client = distributed.Client(address, timeout=PATIENCE)
    except Exception as error:  # another kind of server gives errors of many kinds
        raise ConnectionError(
            f"No Dask scheduler answers at {address} ({str(error) or type(error).__name__}). Give "
            "the address that 'dask scheduler' prints, such as tcp://host:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, PATIENCE)
        except TimeoutError:
            advice = f"Start one with 'dask worker {address}'."
            raise ConnectionError(f"The scheduler at {address} has no workers. {advice}") from None
        _require_same_version(client)
        threads = client.nthreads()
        note(f"Using {address}. Workers: {len(threads):,}. Threads: {sum(threads.values()):,}.")
        try:
            yield client
        except distributed.KilledWorker as error:
            raise MemoryError(
                f"Workers died repeatedly on the task {error.task}, perhaps for lack of memory. "
                "Their logs say why. Give each worker more memory, or fewer threads."
            ) from error
        except (CancelledError, distributed.comm.CommClosedError) as error:
            raise ConnectionError(f"The work at {address} was cut off: {error}") from error


def _require_scheduler(distributed: Any, address: str) -> None:
    """A client waits for ever on a port that accepts it and stays silent, such as a dashboard's."""
    import asyncio

    async def identify() -> str:
        security = distributed.Security().get_connection_args("client")
        async with asyncio.timeout(PATIENCE):
            peer = distributed.rpc(address, timeout=PATIENCE, connection_args=security)
            async with peer:
                return str((await peer.identity())["type"])

    if (kind := asyncio.run(identify())) != "Scheduler":
        raise ValueError(f"it is a {kind.lower()}")


def _require_same_version(client: Any) -> None:
    def version() -> str | None:  # a local function is sent whole, so it runs without xmodal
        from importlib import import_module, util

        return import_module("xmodal").__version__ if util.find_spec("xmodal") else None

    found = {f"The worker {name}": each for name, each in client.run(version).items()}
    for who, theirs in (found | {"The scheduler": client.run_on_scheduler(version)}).items():
        if theirs != __version__:
            has = f"has xmodal {theirs}" if theirs else "does not have xmodal"
            raise ValueError(f"{who} {has}. Install xmodal {__version__} there, as it is here.")


def require_visible(client: Any, path: Path) -> None:
    """Refuse a file or folder that some worker lacks, or has another version of."""
    if client is None or not path.exists():
        return
    path = path.absolute()
    inside = (os.path.join(place, name) for place, _, names in os.walk(path) for name in names)
    files = [str(path), *islice(inside, _FILES_CHECKED)]
    ours = _sizes(files)
    for worker, theirs in client.run(_sizes, files).items():
        for file in (file for file, size in ours.items() if size != theirs.get(file)):
            fault = "sees another file at" if file in theirs else "cannot see"
            raise OSError(
                f"The worker {worker} {fault} {file}. Put it on storage that all the machines "
                "share, at the same path."
            )


def _sizes(paths: list[str]) -> dict[str, int]:
    readable = (path for path in paths if os.access(path, os.R_OK))
    return {path: os.path.getsize(path) if os.path.isfile(path) else -1 for path in readable}


def require_shared(client: Any, folder: Path) -> None:
    """Refuse an output folder unless this process sees what each worker writes to it."""
    if client is None:
        return
    for worker, name in client.run(_leave_mark, str(folder.absolute())).items():
        if name is None or name not in os.listdir(folder):
            raise OSError(
                f"The worker {worker} cannot write to {folder.absolute()}, or has another folder "
                "of that name. Write to storage that all the machines share."
            )
        patiently((folder / name).unlink)


def _leave_mark(folder: str) -> str | None:
    name = f".worker-{os.urandom(8).hex()}"
    try:
        Path(folder, name).touch()
    except OSError:
        return None
    return name
