"""Picture files: finding them in a folder, decoding them, and what their EXIF data says."""

from xmodal._core.pictures.decoding import (
    PictureError,
    date_taken,
    grey_pixels,
    location,
    open_picture,
    pixel_count,
    thumbnail,
)
from xmodal._core.pictures.listing import (
    SUFFIXES,
    Listing,
    excluded,
    is_picture,
    list_pictures,
    plain_pattern,
    scan_folder,
)

__all__ = [
    "SUFFIXES",
    "Listing",
    "PictureError",
    "date_taken",
    "excluded",
    "grey_pixels",
    "is_picture",
    "list_pictures",
    "location",
    "open_picture",
    "pixel_count",
    "plain_pattern",
    "scan_folder",
    "thumbnail",
]
