"""Repeated rows, for docs/measurements: ``python -m bench.repeated [accuracy|cost]``."""

import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import xmodal as xm
from bench import pages
from bench.data import real_split
from bench.scaling import measure

N_DRAWS = 3
N_PHOTOS, WIDTH = 113_000, 768


def models():
    own = [getattr(xm, name)() for name in ("Contrastive", "SemanticMatching", "MDLL", "MPDL")]
    return {type(model).__name__: model for model in (*own, xm.baselines.CCA())}


def accuracy():
    train, labels, test, test_labels = real_split("nuswide-851, dino + minilm")
    photos, text = (np.asarray(array, np.float32) for array in train.arrays)
    owner = np.arange(5 * len(photos)) // 5
    noise = np.random.default_rng(0).standard_normal((N_DRAWS, len(owner), text.shape[1]), "f4")
    table = []
    for name, model in models().items():

        def score(rows, captions, model=model):
            model.fit(xm.Views(image=photos[rows], text=captions), labels[rows])
            return model.score(test, test_labels)

        repeats = [np.repeat(np.arange(len(photos)), k) for k in (1, 5)]
        draws = [text[owner] + text.std() * each for each in noise]
        one = np.array([score(repeats[0], captions[::5]) for captions in draws])
        gain = [score(owner, captions) for captions in draws] - one
        once, copied = (score(rows, text[rows]) for rows in repeats)
        gains = f"{gain.mean():+.3f} ± {gain.std(ddof=1):.3f}"
        table.append([f"`{name}`", f"{copied - once:+.3f}", f"{one.mean():.3f}", gains])
        print(*table[-1], sep=" | ", flush=True)
    header = ["Model", "Gain from five copies", "One noisy caption", "Gain from five noisy"]
    pages.fill("measurements/accuracy.md", "repeated", pages.table(table, header))


def linear_fit(shuffled, n_photos, threads, declared):
    random = np.random.default_rng(0)
    photos = random.random((n_photos, WIDTH), np.float32)
    owner = np.arange(5 * n_photos) // 5
    owner = random.permutation(owner) if shuffled else owner
    captions = random.random((len(owner), WIDTH), np.float32)
    captions[:, :64] += photos[owner, :64]
    views = [xm.Repeated(photos, owner) if declared else photos[owner], captions]
    model = xm.baselines.CCA(n_threads=threads)
    yield
    model.fit(views)
    yield sum(array.nbytes for array in (photos if declared else views[0], captions))


def cost():
    table = []
    for title, shuffled, declared in (
        ("`Repeated`, captions in order", False, True),
        ("`Repeated`, captions shuffled", True, True),
        ("Photos copied out five times", False, False),
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            job = process.submit(measure, linear_fit, shuffled, N_PHOTOS, 2, {"declared": declared})
            elapsed, peak, size = job.result()
        table.append(
            [title, pages.seconds(elapsed), f"{size / 1e9:.1f} GB", f"{peak / 1e6:.0f} MB"]
        )
        print(*table[-1], sep=" | ", flush=True)
    header = ["Input", "Time", "Its size", "Peak memory beyond it"]
    pages.fill("measurements/speed.md", "cost", f"{pages.table(table, header)}\n\n{pages.cpu()}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["accuracy", "cost"]:
        {"accuracy": accuracy, "cost": cost}[part]()
