"""The one decoder of pictures: a file becomes what a viewer shows, upright and on white."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from xmodal._core.extras import import_extra

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pgm", ".ppm", ".avif", ".heic", ".heif"),
)
#: Above the 200 megapixels of the largest phone cameras. Outside JPEG, Pillow's lower limit holds.
MAX_PIXELS = 250_000_000

#: Pillow reads more, but some of those it hands to other programs.
_FORMATS = ("PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
#: Folders that systems keep for themselves, with thumbnails or deleted files in them.
_SYSTEM_FOLDERS = frozenset(
    ("__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found")
)
#: A JPEG is decoded at this many times the size needed, so that the last resize still smooths it.
_OVERSIZE = 2


class PictureError(ValueError):
    """A picture that cannot be read. `reason` says why, without naming it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name} cannot be read as an image: {self.reason}."


def list_pictures(folder: str | os.PathLike[str]) -> list[str]:
    """The pictures in and below a folder, as sorted paths within it, with forward slashes.

    Hidden files and systems' own folders are left out. A folder that cannot be read is an error,
    since its pictures would seem to be gone.
    """

    def below(place: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
        if (real := place.resolve()) in above:  # a link back up
            return
        with os.scandir(place) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".")]
        for entry in entries:
            if entry.is_dir():
                if entry.name not in _SYSTEM_FOLDERS:
                    yield from below(Path(entry), f"{prefix}{entry.name}/", above | {real})
            elif is_picture(entry.name) and (entry.is_file() or not os.path.exists(entry)):
                yield prefix + entry.name

    return sorted(below(Path(folder), "", frozenset()))


def is_picture(name: str) -> bool:
    """Whether a file's name ends as a picture's does."""
    return name.lower().endswith(SUFFIXES)


def open_picture(source: Any, at_least: int | None = None) -> Image:
    """A path, bytes, a binary file, a Pillow image or an array, as an 8-bit RGB image.

    Of an animation it is the first frame. With `at_least`, a large JPEG is decoded at a fraction
    of its size, with both sides still well above that many pixels.
    """
    with _decoded(source, at_least) as image:
        return _on_white(_eight_bits(image) if _is_deep(image) else image).convert("RGB")


def thumbnail(source: Any, side: int) -> Image:
    """`open_picture`, reduced to fit a square."""
    image = open_picture(source, side)
    image.thumbnail((side, side))
    return image


def grey_pixels(source: Any) -> np.ndarray:
    """Height × width grey values: uint8, or float32 on their own scale if they have more bits."""
    with _decoded(source, None) as image:
        return _deep_values(image) if _is_deep(image) else np.asarray(_on_white(image).convert("L"))


@contextmanager
def _decoded(source: Any, at_least: int | None) -> Iterator[Image]:
    """The upright picture. Whatever goes wrong with it in the block is a PictureError."""
    pillow = import_extra("PIL.Image", "files", "Reading images")
    from PIL import ImageOps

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
                source = pillow.fromarray(source)
            elif not isinstance(source, pillow.Image):
                source = io.BytesIO(source) if isinstance(source, bytes) else source
                source = _open(stack.enter_context(open(source, "rb")) if is_path else source)
                if at_least:
                    source.draft(None, (_OVERSIZE * at_least,) * 2)
            yield ImageOps.exif_transpose(source)
    except pillow.DecompressionBombError as error:
        raise PictureError(name, _too_large(2 * pillow.MAX_IMAGE_PIXELS)) from error
    except pillow.UnidentifiedImageError as error:
        raise PictureError(name, "it is damaged, or another kind of file") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged bytes
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise PictureError(name, reason.rstrip(".")) from error


def _open(file: IO[bytes]) -> Image:
    """The image with its header read, and none of its pixels."""
    from PIL import Image, JpegImagePlugin

    file.seek(0)
    start = file.read(12)
    file.seek(0)
    if not start:
        raise ValueError("it is empty")
    if start[4:] in _HEIC_BRANDS and "HEIF" not in _formats():
        raise ValueError("HEIC needs a decoder: pip install pillow-heif")
    is_jpeg = start.startswith(b"\xff\xd8\xff")
    image = JpegImagePlugin.JpegImageFile(file) if is_jpeg else Image.open(file, formats=_formats())
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_too_large(MAX_PIXELS))
    return image


def _too_large(limit: int) -> str:
    return f"it has more than the limit of {limit:,} pixels"


@cache
def _formats() -> tuple[str, ...]:
    from PIL import Image

    Image.init()
    if find_spec("pillow_heif"):
        import_extra("pillow_heif", "files", "Reading HEIC").register_heif_opener()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _is_deep(image: Image) -> bool:
    """Whether it is grey with more than 8 bits, which Pillow's own conversion would clip."""
    return image.mode.startswith(("I", "F"))


def _deep_values(image: Image) -> np.ndarray:
    values = np.array(image, np.float32)
    if "transparency" in image.info:
        values[values == image.info["transparency"]] = 65535
    return values


def _eight_bits(image: Image) -> Image:
    """White is 65,535 in integers and 1 in floats. Values beyond that range widen it."""
    from PIL.Image import fromarray

    values = np.nan_to_num(_deep_values(image), posinf=0, neginf=0)
    black, white = min(values.min(), 0), max(values.max(), 1 if image.mode == "F" else 65535)
    return fromarray(np.rint((values - black) * (255 / (white - black))).astype(np.uint8))


def _on_white(image: Image) -> Image:
    """Without transparency, and with printers' inks turned to colours by the file's profile."""
    from PIL import Image

    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        screen = ImageCms.createProfile("sRGB")
        try:
            shown = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
        except ImageCms.PyCMSError:  # viewers, too, pass over a profile that does not fit
            shown = None
        return shown or image
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
