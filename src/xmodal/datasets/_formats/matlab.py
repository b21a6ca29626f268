"""MATLAB files of either version."""

from pathlib import Path
from typing import Any

from xmodal.datasets._formats.matlab5 import read_version5
from xmodal.datasets._formats.matlab73 import read_version73
from xmodal.datasets._formats.variables import reading


def read_tree(path: Path) -> dict[str, Any]:
    """The variables, shaped as in MATLAB.

    A cell array is a list, a struct a dict, a struct array a dict of lists, and text an array of
    strings. An object is `Unreadable`, and anything else that is not numbers is None.
    """
    with reading(path, "a MATLAB file"):
        with path.open("rb") as file:
            version = file.read(128)[124:]
        if version in (b"\0\1IM", b"\1\0MI"):
            return read_version5(path)
        if version in (b"\0\2IM", b"\2\0MI"):
            return read_version73(path)
        raise ValueError("it has no header of version 5 to 7.3. Save it again with -v7")
