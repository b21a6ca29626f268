"""What a picture's EXIF data says. Damaged data says nothing, and never costs the picture."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image, Transpose

_ORIENTATION, _CAMERA, _GPS = 0x0112, 0x8769, 0x8825
#: DateTimeOriginal, DateTimeDigitized and DateTime, in the order of preference.
_DATES = (0x9003, 0x9004, 0x0132)


def upright_turn(image: Image) -> Transpose | None:
    """What makes the picture upright, if it is not."""
    from PIL.Image import Transpose

    turns = {
        "2": Transpose.FLIP_LEFT_RIGHT,
        "3": Transpose.ROTATE_180,
        "4": Transpose.FLIP_TOP_BOTTOM,
        "5": Transpose.TRANSPOSE,
        "6": Transpose.ROTATE_270,
        "7": Transpose.TRANSVERSE,
        "8": Transpose.ROTATE_90,
    }
    return turns.get(str(_tag(image, _ORIENTATION)))


def read_date(image: Image) -> datetime | None:
    """The camera's local time. Cameras whose clock was never set write zeros or spaces."""
    for number in _DATES:
        written = _tag(image, number, _CAMERA) or _tag(image, number)
        fields = re.findall(r"\d+", str(written).partition("\0")[0])[:6]
        if len(fields) >= 3 and len(fields[0]) == 4:
            year, month, day, hour, minute, second = map(int, [*fields, 0, 0, 0][:6])
            with suppress(ValueError, OverflowError):
                return datetime(year, month, day, hour, minute, second)
    return None


def read_location(image: Image) -> tuple[float, float] | None:
    """Degrees north and east."""
    angles = []
    for side, angle, negative, most in (1, 2, "S", 90), (3, 4, "W", 180):
        try:
            degrees, minutes, seconds = map(float, _tag(image, angle, _GPS))
        except (TypeError, ValueError, ZeroDivisionError):
            return None
        if not 0 <= (value := degrees + minutes / 60 + seconds / 3600) <= most:
            return None
        angles.append(-value if _tag(image, side, _GPS) == negative else value)
    return angles[0], angles[1]


def _tag(image: Image, number: int, directory: int | None = None) -> Any:
    from PIL.Image import Image

    try:
        tags = Image.getexif(image)  # PNG's own method decodes every pixel first
        return (tags.get_ifd(directory) if directory else tags).get(number)
    except Exception:  # Pillow's parser raises many kinds on damaged bytes
        return None
