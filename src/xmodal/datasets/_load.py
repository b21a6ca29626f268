"""From a path to a data set."""

from os import PathLike
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from xmodal._core.views import Views
from xmodal.datasets._dataset import Dataset, Part


def load(path: str | PathLike[str]) -> Dataset:
    """Read the Wikipedia folder."""
    folder = Path(path)
    arrays = loadmat(folder / "raw_features.mat")
    parts = []
    for short, long in (("tr", "train"), ("te", "test")):
        table = np.loadtxt(folder / f"{long}set_txt_img_cat.list", dtype=str)
        views = Views(image=arrays[f"I_{short}"], text=arrays[f"T_{short}"])
        parts.append(Part(views, table[:, 2].astype(int), table[:, 0]))
    names = dict(enumerate((folder / "categories.list").read_text().split(), 1))
    return Dataset(folder, parts[0], parts[1], label_names=names)
