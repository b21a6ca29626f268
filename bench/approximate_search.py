"""Recall and time of approximate search from one view to the other, in a gallery of a million.

The gallery is generated from Flickr8k's real embeddings: each row blends three of them, with
noise of their covariance. The queries are real embeddings of the other view.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import xmodal as xm
from bench import pages
from bench.data import data_folder

N_ITEMS, WIDTH, TARGETS = 1_000_000, 256, (0.8, 0.95, 0.99)


def siglip(width):
    """Photos, and the captions that search them, along their main directions."""
    arrays = np.load(data_folder() / "flickr8k" / "siglip.npz")
    photos, captions = (arrays[view].astype(np.float32) for view in ("image", "text"))
    axes = np.linalg.svd(np.vstack([photos, captions[::5]]), full_matrices=False)[2][:width].T
    return photos @ axes, captions @ axes


def cca(width):
    """DINOv2 photos and MiniLM captions, in a space that CCA learned from a third of the pairs."""
    arrays = np.load(data_folder() / "flickr8k" / "dino-minilm.npz")
    photos, captions = (arrays[view].astype(np.float32) for view in ("image", "text"))
    model = xm.baselines.CCA(width).fit([photos[arrays["owner"][::3]], captions[::3]])
    return model.transform(photos, view=0), model.transform(captions, view=1)


def blended(real, n_rows, random):
    """Rows with the mean, covariance and rough clusters of the real ones."""
    mean = real.mean(axis=0)
    real = real - mean
    _, sizes, axes = np.linalg.svd(real, full_matrices=False)
    noise = 0.3 * sizes[:, None] * axes / np.float32(len(real) ** 0.5)
    out = np.empty((n_rows, real.shape[1]), np.float32)
    for rows in np.array_split(out, n_rows // 4096 + 1):
        weights = random.dirichlet([0.5] * 3, len(rows)).astype(np.float32)
        weights *= 0.95 / np.linalg.norm(weights, axis=1, keepdims=True)
        picked = real[random.integers(len(real), size=weights.shape)]
        rows[:] = mean + np.einsum("ij,ijk->ik", weights, picked)
        rows += random.standard_normal(rows.shape, np.float32) @ noise
    return out


def timed(function, *args, **options):
    start = time.perf_counter()
    return function(*args, **options), time.perf_counter() - start


def measured(gallery, queries):
    """The cells of one row."""
    exact = xm.Index(gallery, n_threads=1)
    index, building = timed(xm.Index, gallery, approximate=True, n_threads=1)
    with tempfile.TemporaryDirectory() as folder:
        xm.save(index, path := Path(folder, "index"))
        yield f"{building:.0f} s; {timed(xm.load, path)[1]:.0f} s"

    def times(index, n_alone):
        index.search(queries[:2])
        alone = [timed(index.search, query)[1] for query in queries[:n_alone]]
        (scores, _), batch = timed(index.search, queries)
        return scores, np.mean(alone), batch / len(queries)

    best, alone, batch = times(exact, 50)
    yield f"{pages.seconds(alone)}; {pages.seconds(batch)}"
    for index.target_recall in TARGETS:
        scores, ours, together = times(index, 200)
        recall = (scores >= best[:, -1:]).mean()
        yield f"{recall:.3f}; {alone / ours:.1f} ×; {batch / together:.1f} ×"


def main():
    rows = []
    for title, space in (("SigLIP's", siglip), ("CCA's, of DINOv2 and MiniLM", cca)):
        (photos, captions), random = space(WIDTH), np.random.default_rng(0)
        queries = random.choice(captions, 500, replace=False)
        rows.append([title, *measured(blended(photos, N_ITEMS, random), queries)])
        print(*rows[-1], sep=" | ", flush=True)
    header = ["Space", "Building; loading", "Exact: alone; in a batch"]
    header += [f"`target_recall={target}`" for target in TARGETS]
    pages.fill("retrieval.md", "approximate", f"{pages.table(rows, header)}\n\n{pages.cpu()}.")


if __name__ == "__main__":
    main()
