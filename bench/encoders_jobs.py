"""The jobs of bench/encoders.py that run in a process of their own, on either version of xmodal."""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from PIL import Image

import xmodal as xm
from xmodal.encoders import Encoder

SIGLIP = "google/siglip-base-patch16-224"
N_PHOTOS, N_CAPTIONED = 10_000, 2_000


def index(*folders):
    """Print the seconds that indexing each folder takes, once the model is loaded."""
    encoder, seconds = Encoder(SIGLIP), []
    with TemporaryDirectory() as scratch:
        for number, folder in enumerate(folders):  # the first one warms up
            start = time.perf_counter()
            xm.Collection(Path(scratch, str(number)), encoder).add(folder)
            seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds[1:]))


class Generated(Encoder):
    """Stands for a real model while a collection is filled. Its texts need learning."""

    random = np.random.default_rng(0)
    topics, axes = random.normal(size=(N_PHOTOS, 24)), random.normal(size=(2, 24, 768))

    def rows(self, numbers, side):
        rows = self.topics[numbers] @ (self.axes[0] + 4 * side * self.axes[1])
        rows += self.random.normal(size=rows.shape) * rows.std()
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    def _image_batches(self, paths):
        vectors = self.rows([int(Path(path).stem) for path in paths], 0)
        yield SimpleNamespace(rows=list(range(len(paths))), vectors=vectors, skipped={})

    def _text_vectors(self, texts, step, **_):
        return self.rows([int(text) for text in texts], 1), 0


def fill(path, model):
    """Make a learned collection of generated vectors, which `find` takes for the model's."""
    if not (photos := Path(path).with_name("photos")).exists():
        photos.mkdir()
        for number in range(N_PHOTOS):
            Image.new("RGB", (1, 1), (*divmod(number, 256), 0)).save(photos / f"{number}.png")
    collection = xm.Collection(path, Generated(model))
    collection.add(photos, {f"{number}.png": str(number) for number in range(N_CAPTIONED)})
    assert collection.learn().kept


if __name__ == "__main__":
    {"index": index, "fill": fill}[sys.argv[1]](*sys.argv[2:])
