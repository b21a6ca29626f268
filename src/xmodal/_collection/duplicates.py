"""Copies of one photo, told from similar shots by their pixels.

An encoder is trained to ignore what separates two shots of one scene, so its vectors cannot do
this. Resizing and compression add a little noise all over a picture. Another shot moves its edges,
or changes one part far more than the rest.
"""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from xmodal._captions.table import counted
from xmodal._core.paths import path_in
from xmodal._core.pictures import PictureError, open_picture
from xmodal._core.work import Work
from xmodal._search.index import Index

#: Pictures are shrunk to squares of this side. Each is compared with its nearest neighbours.
SIDE, NEIGHBOURS = 32, 10
#: Between copies, on a scale of 255: the most difference in mean brightness, and the most root mean
#: square difference in colour, and in brightness within any of 8 × 8 cells.
BRIGHTNESS, COLOUR, CELL = 3.0, 4.0, 12.0
#: The worst cell differs at most this many times as much as the whole picture, plus 1.
UNEVENNESS = 2.6
#: The most difference in edges, as a share of the edges themselves. Pages of text look alike at
#: 32 pixels, so a pair that passes is compared again, with a side of up to `FINE_SIDE`.
EDGES, FINE_EDGES, FINE_SIDE = 0.4, 0.65, 256


class Duplicates(list[str]):
    """The ids of copies of one photo, the largest file first. `exact` is True of equal files."""

    def __init__(self, ids: Iterable[str], exact: bool) -> None:
        super().__init__(ids)
        self.exact = exact


def find_duplicates(items: Sequence[tuple[str, str | None, bytes]], work: Work) -> list[Duplicates]:
    """The groups among items, which are given as id, folder and key."""
    ids, paths = defaultdict(list), dict[bytes, str]()
    for name, folder, key in items:
        ids[key].append(name)
        if folder and not os.path.exists(paths.get(key, "")):
            paths[key] = path_in(folder, name)
    squares = dict(zip(paths, work.map(_read, paths.values(), "Reading photos"), strict=True))
    if unread := [ids[key][0] for key, square in squares.items() if square is None]:
        warnings.warn(
            f"Only exact copies are found of the photos that cannot be read: {counted(unread)}.",
            stacklevel=3,
        )
    read = {key: square for key, square in squares.items() if square is not None}
    labels = _labels([paths[key] for key in read], list(read.values()), work)
    label_of, groups = dict(zip(read, labels, strict=True)), defaultdict(list)
    for key in ids:
        groups[label_of.get(key, key)].append(key)
    found = []
    for keys in groups.values():
        if len(keys) > 1:
            keys.sort(key=lambda key: -os.path.getsize(paths[key]))
        if len(names := [name for key in keys for name in ids[key]]) > 1:
            found.append(Duplicates(names, exact=len(keys) == 1))
    return found


def _labels(paths: list[str], squares: list[np.ndarray], work: Work) -> list[int]:
    """For each picture, a group number that it shares with its copies."""
    if len(squares) < 2:
        return list(range(len(squares)))
    coarse = np.array([_pooled(square[..., 0], 2).ravel() for square in squares])
    index = Index(coarse, "euclidean", n_threads=work.n_threads, verbose=work.verbose)
    distances, neighbours = index.search(coarse, NEIGHBOURS + 1)
    rows, ranks = np.nonzero(distances <= CELL * SIDE / 2)
    near = {(min(pair), max(pair)) for pair in zip(rows, neighbours[rows, ranks], strict=True)}
    pairs = [(a, b) for a, b in sorted(near) if a != b and _alike(squares[a], squares[b])]
    sure = work.map(lambda pair: _alike_closely(paths[pair[0]], paths[pair[1]]), pairs, "Comparing")
    edges = np.array(pairs, np.int32).reshape(-1, 2)[np.array(sure, bool)]
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), (len(squares),) * 2)
    return connected_components(graph, directed=False)[1].tolist()


def _read(path: str) -> np.ndarray | None:
    with suppress(PictureError):
        return _square(open_picture(path, 2 * SIDE), SIDE)
    return None


def _square(picture: Image.Image, side: int) -> np.ndarray:
    """Brightness and two channels of colour, in bytes."""
    return np.asarray(picture.resize((side, side), Image.Resampling.LANCZOS).convert("YCbCr"))


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    difference = first.astype(np.float32) - second
    squared = difference[..., 0] ** 2
    worst_cell = np.sqrt(_pooled(squared, SIDE // 8).max())
    return bool(
        abs(difference[..., 0].mean()) <= BRIGHTNESS
        and np.sqrt(np.mean(_pooled(difference[..., 1:], SIDE // 8) ** 2)) <= COLOUR
        and worst_cell <= min(CELL, UNEVENNESS * (np.sqrt(squared.mean()) + 1))
        and _edge_change(first, second) <= EDGES
    )


def _alike_closely(*paths: str) -> bool:
    with suppress(PictureError):
        pictures = [open_picture(path, FINE_SIDE) for path in paths]
        side = min(FINE_SIDE, *(min(picture.size) // 2 for picture in pictures))
        return side <= SIDE or _edge_change(*(_square(p, side) for p in pictures)) <= FINE_EDGES
    return False


def _edge_change(first: np.ndarray, second: np.ndarray) -> float:
    def edges(grey: np.ndarray) -> float:
        return float(np.sqrt(sum(np.mean(np.diff(grey, axis=axis) ** 2) for axis in (0, 1))))

    one, other = (square[..., 0].astype(np.float32) for square in (first, second))
    return edges(one - other) / (min(edges(one), edges(other)) + 1)


def _pooled(values: np.ndarray, size: int) -> np.ndarray:
    """The means of cells of size × size pixels."""
    cells = values.reshape(len(values) // size, size, -1, size, *values.shape[2:])
    return cells.mean(axis=(1, 3), dtype=np.float32)
