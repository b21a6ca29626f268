"""One kind of error for a file that another library cannot read."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reading(file: object, kind: str) -> Iterator[None]:
    """Report whatever another library raises on a damaged file as one line that names the file."""
    try:
        yield
    except (ModuleNotFoundError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).removeprefix(f"{file}, ")[:300].rstrip(".")
        raise ValueError(
            f"{file} cannot be read as {kind}: {cause or type(error).__name__}."
        ) from error
