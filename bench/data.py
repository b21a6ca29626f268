"""Data for benchmarks: the real data sets, and generated features on real labels."""

import os
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.io import loadmat

import xmodal as xm


def data_folder():
    if not os.environ.get("XMODAL_DATA"):
        pytest.skip("XMODAL_DATA is not set")
    return Path(os.environ["XMODAL_DATA"])


#: The feature pairs of the multi-label sets: file, image features, text features.
MULTILABEL = {
    "nuswide-851, gist + tags": ("nuswide-851", "gist", "tags"),
    "nuswide-851, dino + minilm": ("nuswide-851", "dino", "minilm"),
    "mirflickr-724, gist + tags": ("mirflickr-724", "gist", "tags"),
    "mirflickr-724, dino + tags": ("mirflickr-724", "dino", "tags"),
}


def real_split(name):
    """Training views and labels, then test views and labels, of "wikipedia" or a MULTILABEL."""
    if name == "wikipedia":
        folder = data_folder() / name
        arrays = loadmat(folder / "raw_features.mat")
        return [
            part
            for short, long in (("tr", "train"), ("te", "test"))
            for part in (
                xm.Views(image=arrays[f"I_{short}"], text=arrays[f"T_{short}"]),
                np.loadtxt(folder / f"{long}set_txt_img_cat.list", usecols=2, dtype=int),
            )
        ]
    file, image, text = MULTILABEL[name]
    arrays = np.load(data_folder() / f"{file}.npz")
    views, train = xm.Views(image=arrays[image], text=arrays[text]), arrays["is_train"]
    return [part for rows in (train, ~train) for part in (views[rows], arrays["labels"][rows])]


@cache
def nuswide_labels(top=81):
    """The real 269,648 × `top` labels of the largest concepts, empty rows included."""
    with zipfile.ZipFile(data_folder() / "nuswide" / "Groundtruth.zip") as archive:
        columns = [
            np.frombuffer(archive.read(name).translate(None, b"\r\n"), np.uint8) == ord("1")
            for name in sorted(archive.namelist())
            if name.startswith("AllLabels/Labels_")
        ]
    labels = np.array(columns).T
    return labels[:, np.argsort(-labels.sum(axis=0), kind="stable")[:top]]


def random_labels(n_rows, n_labels, seed=0):
    """Generated labels, for the small runs that need no real data."""
    random = np.random.default_rng(seed)
    labels = random.random((n_rows, n_labels)) < 1 / n_labels
    labels[np.arange(n_rows), random.integers(n_labels, size=n_rows)] = True
    return labels


def generated_features(labels, n_visual=500, n_tags=1000, seed=0):
    """Features shaped like NUS-WIDE's: dense float32 counts, and CSR tags, about six a row."""
    topics, random = np.random.default_rng(0), np.random.default_rng([seed, 1])
    n_rows, n_labels = labels.shape
    rates = topics.gamma(0.3, 0.3, (n_labels, n_visual)).astype(np.float32)
    counts = np.empty((n_rows, n_visual), np.float32)
    for start in range(0, n_rows, 8192):
        rows = slice(start, start + 8192)
        mean = 0.7 + labels[rows].astype(np.float32) @ rates
        counts[rows] = np.floor(mean * random.standard_exponential(mean.shape, np.float32) + 0.5)
    # Each label brings one of its own 20 tags, and each row four more by popularity.
    rows, classes = np.nonzero(labels)
    own = topics.integers(n_tags, size=(n_labels, 20))[classes, random.integers(20, size=len(rows))]
    rows = np.concatenate([rows, np.repeat(np.arange(n_rows), 4)])
    columns = np.concatenate([own, (n_tags * random.random(4 * n_rows) ** 2).astype(int)])
    tags = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(n_rows, n_tags))
    return xm.Views(image=counts, text=tags.astype(np.float32))


def captioned(name, *parts):
    """The photos and captions of some parts of "flickr8k/siglip" or the like, as Views."""
    arrays = np.load(data_folder() / f"{name}.npz")
    photos, captions, owner = arrays["image"], arrays["text"], arrays["owner"]
    chosen = (arrays["part"][owner] == part for part in parts)
    return [_photos_of(photos, captions[rows], owner[rows]) for rows in chosen]


def some_photos(views, count, seed):
    """A random draw of the photos of `captioned`, each with all its captions."""
    owner = views["image"].index
    rows = np.isin(owner, np.random.default_rng(seed).permutation(owner.max() + 1)[:count])
    return _photos_of(views["image"].data, views["text"][rows], owner[rows])


def _photos_of(photos, captions, owner):
    used, owner = np.unique(owner, return_inverse=True)
    image = xm.Repeated(photos[used].astype(np.float32), owner)
    return xm.Views(image=image, text=captions.astype(np.float32))
