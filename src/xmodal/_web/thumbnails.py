"""Thumbnails. They are encoded anew, so they carry none of a file's bytes or EXIF data."""

import io
import threading
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from xmodal._core.paths import stamp_of
from xmodal._core.pictures import pixel_count, thumbnail

SIDES = {"small": 384, "large": 2048}
#: The latest thumbnails are kept, in memory only: about 2,000 small ones.
MAX_BYTES = 64 << 20
#: A decoded pixel takes four bytes or more, so pictures above this size are decoded one at a time.
_LARGE = 16_000_000

_Key = tuple[Path, str, int]


def version_of(path: Path) -> str:
    """A cache key that changes whenever the file does."""
    return stamp_of(path).replace(" ", "-")


class Thumbnails:
    """Requests for one picture share one decoding, and a large one holds up no small one."""

    def __init__(self) -> None:
        self._small, self._large = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._kept: OrderedDict[_Key, bytes] = OrderedDict()
        self._drawing: dict[_Key, Future[bytes]] = {}
        self._n_bytes = 0

    def of_file(self, path: Path, version: str, side: int) -> bytes:
        key = path, version, side
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        workers = self._workers(path, side)
        with self._lock:
            if key in self._kept:
                return self._kept[key]
            if key not in self._drawing:
                self._drawing[key] = workers.submit(self._draw_and_keep, key)
            drawing = self._drawing[key]
        return drawing.result()

    def of_bytes(self, content: bytes, side: int) -> bytes:
        return self._workers(content, side).submit(_jpeg, content, side).result()

    def _workers(self, source: Path | bytes, side: int) -> ThreadPoolExecutor:
        return self._large if pixel_count(source, side) > _LARGE else self._small

    def _draw_and_keep(self, key: _Key) -> bytes:
        try:
            content = _jpeg(key[0], key[2])
            with self._lock:
                self._kept[key] = content
                self._n_bytes += len(content)
                while self._n_bytes > MAX_BYTES:
                    self._n_bytes -= len(self._kept.popitem(last=False)[1])
            return content
        finally:
            with self._lock:
                del self._drawing[key]


def _jpeg(source: Path | bytes, side: int) -> bytes:
    thumbnail(source, side).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
