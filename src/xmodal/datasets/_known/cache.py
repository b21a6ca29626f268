"""Matrices parsed from large text files, kept so that the text is parsed once."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from xmodal._core.cache import cache_folder
from xmodal._core.files import atomic_write
from xmodal.datasets._formats.numpy import read_npy, read_npz

#: Raise this when a parser changes what it returns.
_VERSION = 1


def cached(key: object, parse: Callable[[], Any]) -> Any:
    """The array or sparse matrix that `parse` returns. `key` must change when its input does.

    A cache that is damaged or cannot be written costs time and nothing else.
    """
    folder = cache_folder()
    file = folder / hashlib.sha256(repr((_VERSION, key)).encode()).hexdigest()[:32]
    for suffix, read in ((".npy", read_npy), (".npz", read_npz)):
        with suppress(OSError, ValueError):
            return read(file.with_suffix(suffix))[0].value
    value = parse()
    is_sparse = sparse.issparse(value)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(file.with_suffix(".npz" if is_sparse else ".npy")) as out:
            (sparse.save_npz if is_sparse else np.save)(out, value)
    return value
