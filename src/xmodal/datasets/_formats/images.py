"""Image files: where they are, and their grey pixels."""

from pathlib import Path, PurePosixPath

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.pictures import SUFFIXES, grey_pixels
from xmodal.datasets._formats.arrays import visible

#: Where data sets keep their pictures.
_PLACES = ("", "images", "Images", "image", "imgs", "Flickr", "JPEGImages", "VOC2007/JPEGImages")


def find_images(folder: Path, names: np.ndarray) -> np.ndarray | None:
    """The paths of the named image files, if the first is in one of the usual places."""
    if names.dtype.kind != "U" or not len(names) or not names[0].lower().endswith(SUFFIXES):
        return None
    first = _within(names[0])
    for place in (folder.absolute() / name for name in _PLACES if first):
        if Path(f"{place}/{first}").is_file():
            relative = list(map(_within, names.tolist()))
            return np.array([f"{place}/{path}" for path in relative]) if all(relative) else None
    return None


def _within(name: str) -> PurePosixPath | None:
    """A name as a path, unless it leads out of its folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    return None if path.is_absolute() or ".." in path.parts else path


def read_pixels(files: list[Path]) -> np.ndarray:
    first = grey_pixels(files[0])
    require_memory(len(files) * first.nbytes, f"The images of {files[0].parent}")
    pixels = np.empty((len(files), *first.shape), first.dtype)
    for row, file in enumerate(files):
        image = grey_pixels(file)
        if (image.shape, image.dtype) != (first.shape, first.dtype):
            sizes = [f"{a.shape[1]} × {a.shape[0]} {a.dtype} pixels" for a in (image, first)]
            raise ValueError(f"{file} has {sizes[0]}, but {files[0].name} has {sizes[1]}.")
        pixels[row] = image
    return pixels


def image_files(path: Path) -> list[Path]:
    """An image file, or the files of a folder that holds only images."""
    files = visible(path) if path.is_dir() else [path]
    return files if all(file.suffix.lower() in SUFFIXES for file in files) else []
