"""Image files: where they are, and their grey pixels."""

from pathlib import Path, PurePosixPath

import numpy as np

from xmodal._core.extras import import_extra
from xmodal._core.memory import require_memory
from xmodal.datasets._formats.variables import reading

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
#: Where data sets keep their pictures.
_PLACES = ("", "images", "Images", "image", "imgs", "Flickr", "JPEGImages", "VOC2007/JPEGImages")


def find_images(folder: Path, names: np.ndarray) -> np.ndarray | None:
    """The paths of the named image files, if the first is in one of the usual places."""
    if names.dtype.kind != "U" or not len(names) or not names[0].lower().endswith(SUFFIXES):
        return None
    relative = [PurePosixPath(name.replace("\\", "/")) for name in names.tolist()]
    if any(path.is_absolute() or ".." in path.parts for path in relative):
        return None
    for place in (folder.absolute() / name for name in _PLACES):
        if (place / relative[0]).is_file():
            return np.array([f"{place}/{path}" for path in relative])
    return None


def read_pixels(files: list[Path]) -> np.ndarray:
    first = _grey(files[0])
    require_memory(len(files) * first.nbytes, f"The images of {files[0].parent}")
    pixels = np.empty((len(files), *first.shape), first.dtype)
    for row, file in enumerate(files):
        image = _grey(file)
        if (image.shape, image.dtype) != (first.shape, first.dtype):
            sizes = [f"{a.shape[1]} × {a.shape[0]} {a.dtype} pixels" for a in (image, first)]
            raise ValueError(f"{file} has {sizes[0]}, but {files[0].name} has {sizes[1]}.")
        pixels[row] = image
    return pixels


def _grey(file: Path) -> np.ndarray:
    pillow = import_extra("PIL.Image", "files", "Reading images")
    upright = import_extra("PIL.ImageOps", "files", "Reading images").exif_transpose
    with reading(file, "an image"), pillow.open(file, formats=_FORMATS) as image:
        deep = image.mode.startswith(("I", "F"))  # turning these to 8 bits would clip them
        return np.asarray(upright(image).convert("F" if deep else "L"))
