"""The layout of a public data set whose arrays are named as in "train/image"."""

from typing import Any

from xmodal.datasets._formats.arrays import Array
from xmodal.datasets._formats.contents import Contents
from xmodal.datasets._request import ReadRequest


def known_layout(contents: Contents, arrays: list[Array], request: ReadRequest) -> dict[str, Any]:
    """Make the arrays all that the contents hold. The views are "image" and "text"."""
    contents.files, contents.dialects = {"": arrays}, {}
    parts: dict[str, Any] = {}
    for array in arrays:
        part, _, name = array.name.rpartition("/")
        if name in ("image", "text"):
            parts.setdefault(part, {}).setdefault("views", {})[name] = array.name
        elif name in ("labels", "ids") and getattr(request, name) is not False:
            parts.setdefault(part, {})[name] = array.name
    return {"parts": parts}
