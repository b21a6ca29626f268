"""From a file's pixel values to the sRGB colours that a viewer shows."""

from __future__ import annotations

import io
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageCms import ImageCmsTransform

#: TIFF's tags.
_BITS_PER_SAMPLE, _PHOTOMETRIC, _MAX_SAMPLE_VALUE = 258, 262, 281
#: The mode that a colour profile describes, for each mode that is not RGB to it.
_PROFILE_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}


def as_shown(image: Image) -> Image:
    """A new 8-bit RGB image, in sRGB and on white, with none of the file's other data."""
    profile = image.info.get("icc_profile")
    image = _eight_bits(image) if is_deep(image) else image
    shown = _in_srgb(_on_white(image), _PROFILE_MODES.get(image.mode, "RGB"), profile)
    shown.info = {}
    return shown


def grey_values(image: Image) -> np.ndarray:
    """The values as stored, which no profile changes unless they are printers' inks."""
    if is_deep(image):
        return _deep_values(image)[0]
    return np.asarray((as_shown(image) if image.mode == "CMYK" else _on_white(image)).convert("L"))


def is_deep(image: Image) -> bool:
    """Whether it is grey with more than 8 bits, which Pillow's own conversion would clip."""
    return image.mode.startswith(("I", "F"))


def _deep_values(image: Image) -> tuple[np.ndarray, float]:
    """The values, rising from black, and the value of white."""
    tags = getattr(image, "tag_v2", {})
    white = 1 if image.mode == "F" else 2 ** min(tags.get(_BITS_PER_SAMPLE, [16])[0], 16) - 1
    if 255 <= (declared := np.max(tags.get(_MAX_SAMPLE_VALUE, 0))) < white:
        white = int(declared)
    values = np.array(image, np.float32)
    if tags.get(_PHOTOMETRIC) == 0:  # WhiteIsZero, which Pillow undoes only up to 8 bits
        np.subtract(white, values, out=values)
    if "transparency" in image.info:
        values[values == image.info["transparency"]] = white
    return values, white


def _eight_bits(image: Image) -> Image:
    """Values beyond black and white widen the range."""
    from PIL.Image import fromarray

    values, white = _deep_values(image)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    black, white = min(values.min(), 0), max(values.max(), white)
    values -= black
    values *= 255 / (white - black)
    return fromarray(np.rint(values, out=values).astype(np.uint8))


def _on_white(image: Image) -> Image:
    from PIL import Image

    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _in_srgb(image: Image, mode: str, profile: object) -> Image:
    if isinstance(profile, bytes) and (transform := _transform(profile, mode)):
        return transform.apply(image if image.mode == mode else image.convert(mode))
    return image.convert("RGB")


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """None if the profile is sRGB in effect, or does not fit: viewers pass over those too."""
    from PIL import Image, ImageCms

    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None
    colours = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None
