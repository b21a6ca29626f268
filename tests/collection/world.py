"""Generated photos and words that behave as an encoder's do: one space, a gap, and some confusion.

Aerial subjects have a name, which the encoder mixes up with the next subject's, and a synonym.
Street subjects lie far from them, as do their names.
"""

import warnings
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

import xmodal as xm

AERIAL = ("plane", "beach", "forest", "harbour", "river", "runway", "farm", "road", "golf", "tank")
STREET = ("dog", "child", "snow", "bicycle")
SUBJECTS = AERIAL + STREET
DETAILS = ("white", "green", "large", "narrow", "dense", "grey")
WIDTH, PER_SUBJECT = 96, 24


@cache
def _direction(name):
    vector = np.random.default_rng(zlib.crc32(name.encode())).normal(size=WIDTH)
    return vector / np.linalg.norm(vector)


def _word(word):
    if word.endswith("like"):  # a synonym
        return _word(word[:-4]) + 0.35 * _direction(word)
    if word in AERIAL:
        rival = AERIAL[(AERIAL.index(word) + 1) % len(AERIAL)]
        return _direction(word) + 0.45 * _direction(f"{word}!") + 0.35 * _direction(f"{rival}!")
    if word in STREET:
        return _direction(word) + 0.3 * _direction(f"{word}!") + 0.1 * _direction("street!")
    return 0.3 * _direction(word) + 0.1 * _direction(f"{word}!")


def photo_vector(name):
    subject, number = Path(name).stem.split("-")
    domain = "aerial!" if subject in AERIAL else "street!"
    looks = 0.7 * _direction(f"{subject}!") + 0.2 * _direction(f"{detail(int(number))}!")
    return _direction(domain) + looks + 0.5 * _direction(Path(name).stem)


def text_vector(text):
    return _direction("text") + sum(map(_word, text.lower().split()))


def detail(number):
    return DETAILS[number % len(DETAILS)]


class World:
    """The encoder. It knows a photo by its file's name."""

    name, shared_space = "world", True

    def __init__(self):
        self.log = []

    def encode_images(self, paths):
        self.log += paths
        return np.array([photo_vector(path) for path in paths])

    def encode_texts(self, texts):
        self.log += texts
        return np.array([text_vector(text) for text in texts])


def names(subjects):
    return [f"{subject}-{number}.png" for subject in subjects for number in range(PER_SUBJECT)]


def subject_of(name):
    return name.split("-")[0]


def caption(name):
    return f"a {detail(int(name[:-4].split('-')[1]))} {subject_of(name)}"


def write_photos(folder, subjects):
    Path(folder).mkdir(exist_ok=True)
    for name in names(subjects):
        colour = tuple(zlib.crc32(name.encode()).to_bytes(4))[:3]
        Image.new("RGB", (1, 1), colour).save(Path(folder, name))


def aerial(captioned=lambda name: True, path="c", **columns):
    """A collection of the aerial photos. Each column is a function of a photo's name."""
    write_photos("aerial", AERIAL)
    lines = [",".join(["image", "caption", *columns])]
    for name in names(AERIAL):
        cells = [caption(name) * captioned(name), *(f'"{f(name)}"' for f in columns.values())]
        lines.append(",".join([name, *cells]))
    Path("table.csv").write_text("\n".join(lines))
    collection = xm.Collection(path, World(), n_threads=1)
    with warnings.catch_warnings(action="ignore"):  # of photos with no caption
        collection.add("aerial", "table.csv")
    return collection


def mean_precision(collection, subjects, suffix="", among=lambda name: True, **how):
    """MAP of the subjects' names or synonyms, through the pictures alone."""
    precisions = []
    for subject in subjects:
        hits = collection.search(subject + suffix, k=len(collection), mode="visual", **how)
        right = np.array([subject_of(hit.id) == subject for hit in hits if among(hit.id)])
        precisions.append(np.mean(np.arange(1, right.sum() + 1) / (np.flatnonzero(right) + 1)))
    return np.mean(precisions)
