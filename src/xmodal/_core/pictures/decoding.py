"""The one decoder of pictures: a file becomes what a viewer shows, upright and on white."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from xmodal._core.extras import import_extra
from xmodal._core.pictures.colours import as_shown, grey_values
from xmodal._core.pictures.exif import read_date, read_location, upright_turn

if TYPE_CHECKING:
    from PIL.Image import Image

#: Above the 200 megapixels of the largest phone cameras. Outside JPEG, Pillow's lower limit holds.
MAX_PIXELS = 250_000_000

#: Pillow reads more, but some of those it hands to other programs.
_FORMATS = ("PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "HEIF")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
#: A JPEG is decoded at this many times the size needed, so that the last resize still smooths it.
_OVERSIZE = 2
#: The modes that Pillow can resize as they are.
_SMOOTH_MODES = ("L", "LA", "RGB", "RGBA", "CMYK")


class PictureError(ValueError):
    """A picture that cannot be read. `reason` says why, without naming it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name} cannot be read as an image: {self.reason}."


def open_picture(source: Any, at_least: int | None = None) -> Image:
    """A path, bytes, a binary file, a Pillow image or an array, as an 8-bit sRGB image.

    Of an animation it is the first frame. With `at_least`, a large JPEG is decoded at a fraction
    of its size, with both sides still well above that many pixels.
    """
    with _opened(source, at_least) as image:
        return _upright(as_shown(image), image)


def thumbnail(source: Any, side: int) -> Image:
    """`open_picture`, reduced to fit a square. It carries no EXIF or other data of the file."""
    with _opened(source, side) as image:
        # Reducing first spares the copies at full size that each later step would make.
        smooth = image.mode in _SMOOTH_MODES and "transparency" not in image.info
        small = image if smooth else as_shown(image)
        if (scale := side / max(image.size)) < 1:
            size = max(round(scale * image.width), 1), max(round(scale * image.height), 1)
            small = small.resize(size, reducing_gap=_OVERSIZE)
        return _upright(as_shown(small), image)


def grey_pixels(source: Any) -> np.ndarray:
    """Height × width grey values: uint8, or float32 on their own scale if they have more bits."""
    with _opened(source, None) as image:
        from PIL.Image import fromarray

        return np.asarray(_upright(fromarray(grey_values(image)), image))


def pixel_count(source: Any, at_least: int | None = None) -> int:
    """How many pixels `open_picture` would decode, from the header alone."""
    with _opened(source, at_least, decode=False) as image:
        return image.width * image.height


def date_taken(source: Any) -> datetime | None:
    """When a photo was taken, if its EXIF data says. No pixels are decoded."""
    with suppress(PictureError), _opened(source, None, decode=False) as image:
        return read_date(image)
    return None


def location(source: Any) -> tuple[float, float] | None:
    """Where a photo was taken, in degrees north and east, if its EXIF data says."""
    with suppress(PictureError), _opened(source, None, decode=False) as image:
        return read_location(image)
    return None


def _upright(pixels: Image, original: Image) -> Image:
    turn = upright_turn(original)
    return pixels if turn is None else pixels.transpose(turn)


@contextmanager
def _opened(source: Any, at_least: int | None, *, decode: bool = True) -> Iterator[Image]:
    """The picture as stored. Whatever goes wrong with it in the block is a PictureError."""
    pillow = import_extra("PIL.Image", "files", "Reading images")
    is_path = isinstance(source, str | os.PathLike)
    if not (is_path or hasattr(source, "read")) and not isinstance(
        source, bytes | np.ndarray | pillow.Image
    ):
        raise TypeError(
            f"An image is a path, bytes, a file, a Pillow image or an array, not {source!r:.40}."
        )
    name = os.fspath(source) if is_path else "The picture"
    try:
        with ExitStack() as stack:
            if isinstance(source, np.ndarray):
                yield pillow.fromarray(source)
            elif isinstance(source, pillow.Image):
                source.load()
                yield source
            else:
                source = io.BytesIO(source) if isinstance(source, bytes) else source
                file = stack.enter_context(open(source, "rb")) if is_path else source
                yield _decode(file, at_least) if decode else _read_header(file, at_least)
    except pillow.DecompressionBombError as error:
        raise PictureError(name, _too_large(2 * pillow.MAX_IMAGE_PIXELS)) from error
    except pillow.UnidentifiedImageError as error:
        raise PictureError(name, "it is damaged, or another kind of file") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged bytes
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise PictureError(name, reason.rstrip(".")) from error


def _decode(file: IO[bytes], at_least: int | None) -> Image:
    image = _read_header(file, at_least)
    try:
        image.load()
    except OSError:
        if image.format != "JPEG":
            raise
        # If only the end marker is missing, then what stands before a new one changes no pixel.
        file.seek(0)
        content = file.read().removesuffix(_JPEG_END[:1])
        image, padded = (
            _read_header(io.BytesIO(content + filler + _JPEG_END), at_least)
            for filler in (b"", b"\x55\xaa" * 64)
        )
        if image.tobytes() != padded.tobytes():
            raise ValueError("it is truncated") from None
    return image


def _read_header(file: IO[bytes], at_least: int | None) -> Image:
    """The image with none of its pixels yet."""
    from PIL import Image, JpegImagePlugin

    file.seek(0)
    start = file.read(12)
    file.seek(0)
    if not start:
        raise ValueError("it is empty")
    if start[4:] in _HEIC_BRANDS and "HEIF" not in _formats():
        raise ValueError("HEIC needs a decoder: pip install pillow-heif")
    is_jpeg = start.startswith(_JPEG_START)
    image = JpegImagePlugin.JpegImageFile(file) if is_jpeg else Image.open(file, formats=_formats())
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_too_large(MAX_PIXELS))
    if at_least:
        image.draft(None, (_OVERSIZE * at_least,) * 2)
    return image


def _too_large(limit: int) -> str:
    return f"it has more than the limit of {limit:,} pixels"


@cache
def _formats() -> tuple[str, ...]:
    """Sets Pillow up, and names the formats other than JPEG that it may read."""
    from PIL import Image, PngImagePlugin, TiffImagePlugin

    Image.init()
    # Editors write megabytes of XMP into one chunk. The limit on all chunks together still holds.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    # Pillow lists 12-bit grey and 16-bit WhiteIsZero for little-endian files only.
    big, layouts = TiffImagePlugin.MM, TiffImagePlugin.OPEN_INFO
    layouts.setdefault((big, 1, (1,), 1, (12,), ()), ("I;16", "I;12"))
    layouts.setdefault((big, 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))
    if find_spec("pillow_heif"):
        import_extra("pillow_heif", "files", "Reading HEIC").register_heif_opener()
    return tuple(name for name in _FORMATS if name in Image.OPEN)
