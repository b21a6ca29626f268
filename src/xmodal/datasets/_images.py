"""Folders of paired images, such as CUFS's photos and sketches, as grey pixels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np

from xmodal._core.extras import import_extra
from xmodal._core.memory import require_memory
from xmodal.datasets._files import visible
from xmodal.datasets._names import part_named, split_name
from xmodal.datasets._request import Request
from xmodal.datasets._variables import Variable, listing, reading

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SINGULAR = {"photos": "photo", "sketches": "sketch"}
#: Where data sets keep their pictures.
_PLACES = ("", "images", "Images", "image", "imgs", "Flickr", "JPEGImages", "VOC2007/JPEGImages")


def find_images(folder: Path, names: np.ndarray) -> np.ndarray | None:
    """The paths of the named image files, if the first is in one of the usual places."""
    if names.dtype.kind != "U" or not len(names) or not names[0].lower().endswith(_SUFFIXES):
        return None
    relative = [PurePosixPath(name.replace("\\", "/")) for name in names.tolist()]
    if any(path.is_absolute() or ".." in path.parts for path in relative):
        return None
    for place in (folder.absolute() / name for name in _PLACES):
        if (place / relative[0]).is_file():
            return np.array([f"{place}/{path}" for path in relative])
    return None


def read_image_folders(folder: Path, request: Request, notes: list[str]) -> list[Variable]:
    """A variable for each subfolder of images, its rows paired with the others' by file name."""
    subfolders = [path for path in visible(folder) if path.is_dir()]
    subfolders += [
        inner
        for outer in subfolders
        for inner in visible(outer)
        if inner.is_dir() and (part_named(outer.name) or part_named(inner.name))
    ]
    by_part: dict[str | None, dict[str, list[Path]]] = defaultdict(dict)
    for path in subfolders:
        name = path.relative_to(folder).as_posix()
        stem, part = split_name(name)
        asked = {name, stem, _SINGULAR.get(stem.lower())} & set(request.atoms("views"))
        files = [file for file in visible(path) if file.suffix.lower() in _SUFFIXES]
        if stem and files and (asked or not request.views):
            by_part[part][name] = files
    variables = []
    for part, folders in by_part.items():
        first = next(iter(folders.values()))
        ids = np.array([file.stem for file in first])
        for name, files in folders.items():
            files, stem = _paired(first, files), split_name(name)[0]
            variable = Variable(f"{part or 'all'}/{_SINGULAR.get(stem.lower(), stem)}", None)
            variable.value, variable.origin, variable.role = _pixels(files), f"{name}/", "view"
            variable.aliases, variable.ids = [name, stem], ids
            variable.images = np.array([str(file.absolute()) for file in files])
            variables.append(variable)
        variables.append(Variable(f"{part or 'all'}/id", ids, "the file names", "ids", ids=ids))
    if variables:
        notes.append("images are paired by name and read as grey pixels, row by row")
    if len(variables) == 3 and (official := _cufs_training_set(*variables[:2])) is not None:
        variables.append(Variable("official", official, "CUFS's official split", "other"))
    return variables


def _plain_stem(file: Path) -> str:
    return re.sub(r"-sz1$", "", file.stem.lower())


def _cufs_stem(file: Path) -> str:
    """CUFS's training sketch F2-005-01-sz1 is of the photo f-005-01."""
    return re.sub(r"^([fm])2-", r"\1-", _plain_stem(file))


def _paired(first: list[Path], files: list[Path]) -> list[Path]:
    """`files` in the order of their partners in `first`."""
    if files is first:
        return files
    for key in (_plain_stem, _cufs_stem, _without_affixes([first, files])):
        ours, theirs = [key(file) for file in files], [key(file) for file in first]
        if sorted(ours) == sorted(set(theirs)) and len(files) == len(first):
            partners = dict(zip(ours, files, strict=True))
            return [partners[name] for name in theirs]
    counts = [Counter(map(_cufs_stem, side)) for side in (first, files)]
    odd = [f for f in first + files if any(count[_cufs_stem(f)] != 1 for count in counts)]
    names = listing((f"{file.parent.name}/{file.name}" for file in odd), 4)
    raise ValueError(f"These images do not have exactly one partner of the same name: {names}.")


def _without_affixes(sides: list[list[Path]]) -> Callable[[Path], str]:
    """The key that drops the words which all of a folder's names have: photo_01 and 01_sketch."""
    words = {file: re.findall(r"[^\W\d_]+|\d+", file.stem.lower()) for s in sides for file in s}
    common = {
        side[0].parent: set.intersection(*({w for w in words[f] if w.isalpha()} for f in side))
        for side in sides
    }
    return lambda file: "-".join(word for word in words[file] if word not in common[file.parent])


def _cufs_training_set(photos: Variable, sketches: Variable) -> np.ndarray | None:
    pairs = zip(np.asarray(photos.images), np.asarray(sketches.images), strict=True)
    renamed = np.array([_plain_stem(Path(a)) != _plain_stem(Path(b)) for a, b in pairs])
    return renamed if renamed.any() and not renamed.all() else None


def _pixels(files: list[Path]) -> np.ndarray:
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
