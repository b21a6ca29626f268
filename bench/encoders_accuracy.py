"""Retrieval by encoder, precision and language: ``python -m bench.encoders_accuracy``.

It fills two tables of docs/measurements/collections.md from the test photos in XMODAL_DATA, in 35
CPU minutes.
Every vector is kept in a cache folder, so an interrupted run goes on where it stopped. The queries
in encoder_queries.tsv were written and translated by a language model.
"""

import os
import re
import shelve
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from bench import pages
from xmodal._core.cache import cache_folder
from xmodal.encoders import Encoder
from xmodal.encoders._protocol import text_vectors

MODELS = {"SigLIP": "google/siglip-base-patch16-224", "SigLIP 2": "google/siglip2-base-patch16-224"}
QUERIES = pd.read_csv(Path(__file__).with_name("encoder_queries.tsv"), sep="\t")
LANGUAGES = list(QUERIES.columns[2:])
FLICKR_PHOTOS = 300


@dataclass
class Photos:
    """Test photos, and what each is described by. `relevant` is texts × photos."""

    title: str
    paths: list
    texts: list
    relevant: np.ndarray
    answers: np.ndarray  # the same, for the set's rows of QUERIES
    queries: pd.DataFrame


def captioned(title, folder, table, key, answer):
    names = table.image.unique()
    queries = QUERIES[QUERIES.set == key]
    groups = [table[table.image == name] for name in names]
    answers = np.array([[answer(group, each) for group in groups] for each in queries.relevant])
    relevant = table.image.to_numpy()[:, None] == np.array(names)
    paths = [folder / "images" / name for name in names]
    return Photos(title, paths, list(table.caption), relevant, answers, queries)


def read_sets(data):
    table = pd.read_csv(data / "ucm/captions.csv").query("split == 'test'")
    yield captioned("UCM, mR", data / "ucm", table, "ucm", lambda g, c: c in set(g.label))

    folder = data / "flickr8k"
    names = sorted((folder / "Flickr_8k.testImages.txt").read_text().split())
    names = np.random.default_rng(0).choice(names, FLICKR_PHOTOS, replace=False)
    lines = (folder / "Flickr8k.token.txt").read_text().splitlines()
    table = pd.DataFrame([re.split(r"#\d\t", line) for line in lines], columns=["image", "caption"])

    def twice(group, pattern):
        return sum(bool(re.search(pattern, text.lower())) for text in group.caption) >= 2

    yield captioned("Flickr8k, mR", folder, table[table.image.isin(names)], "flickr8k", twice)

    table = pd.read_csv(data / "corel5k/tags.csv").fillna("")
    tags = table.tags.str.get_dummies(" ").astype(bool)
    test, train = tags[table.split == "test"], tags[table.split == "train"]
    words, queries = list(tags.columns[test.any() & train.any()]), QUERIES[QUERIES.set == "corel5k"]
    paths = [data / "corel5k/images" / name for name in table.image[test.index]]
    relevant, answers = (test[list(each)].to_numpy().T for each in (words, queries.relevant))
    yield Photos("Corel5k's words, MAP", paths, words, relevant, answers, queries)


class Vectors:
    """An encoder behind the cache."""

    def __init__(self, store, model, precision, threads):
        self.store, self.model, self.precision = store, model, precision
        self.encoder = Encoder(model, precision=precision, n_threads=threads)

    def images(self, paths):
        keys = [f"{self.model} {self.precision} {'/'.join(path.parts[-3:])}" for path in paths]
        return self._cached(dict(zip(keys, paths, strict=True)), keys, self.encoder.encode_images)

    def texts(self, texts):
        keys = [f"{self.model} text {text}" for text in texts]
        return self._cached(dict(zip(keys, texts, strict=True)), keys, self.encoder.encode_texts)

    def captions(self, texts):
        """As a collection stores them."""
        keys = [f"{self.model} {self.precision} caption {text}" for text in texts]
        inputs = dict(zip(keys, texts, strict=True))
        return self._cached(
            inputs, keys, lambda some: text_vectors(self.encoder, some, lambda: 0)[0]
        )

    def _cached(self, inputs, keys, encode):
        missing = [key for key in inputs if key not in self.store]
        for start in range(0, len(missing), 32):
            some = missing[start : start + 32]
            self.store.update(zip(some, encode([inputs[key] for key in some]), strict=True))
            self.store.sync()
        return np.array([self.store[key] for key in keys])


def cosines_of(texts, images):
    """Rounded, so that equal captions tie however BLAS sums their rows."""
    return np.round(texts.astype(float) @ images.T, 9)


def average_precisions(scores, relevant):
    return 100 * np.array([*map(average_precision_score, relevant, scores)])


def figures(photos, scores):
    """Each word's average precision, or each photo's share of mR. The set's is their mean."""
    if "MAP" in photos.title:
        return average_precisions(scores, photos.relevant)

    def recalls(scores, relevant):  # equal captions tie, and are ranked in the order of the file
        order = np.argsort(-scores, axis=1, kind="stable")
        ranks = np.take_along_axis(relevant, order, axis=1).argmax(axis=1)
        return np.mean([ranks < k for k in (1, 5, 10)], axis=0)

    by_caption = recalls(scores, photos.relevant) @ photos.relevant / photos.relevant.sum(axis=0)
    return 50 * (by_caption + recalls(scores.T, photos.relevant.T))


def mean_and_error(values, sign=""):
    return f"{values.mean():{sign}.2f} ± {values.std(ddof=1) / len(values) ** 0.5:.2f}"


def precision_rows(title, full, rounded, sets):
    for photos in sets:
        exact, near = full.images(photos.paths), rounded.images(photos.paths)
        texts, captions = full.texts(photos.texts), rounded.captions(photos.texts)
        before = figures(photos, cosines_of(texts, exact))
        changes = [figures(photos, cosines_of(each, near)) - before for each in (texts, captions)]
        cosines = [np.sum(a * b, axis=1).min() for a, b in ((exact, near), (texts, captions))]
        row = [title, f"{photos.title} ({len(exact)})", mean_and_error(before)]
        row += [mean_and_error(each, "+") for each in changes]
        yield [*row, ", ".join(f"{each:.4f}" for each in cosines)]


def language_rows(title, full, rounded, sets):
    for photos in sets:
        images = rounded.images(photos.paths)
        scores = (full.texts(list(photos.queries[each])) @ images.T for each in LANGUAGES)
        means = [f"{average_precisions(each, photos.answers).mean():.0f}" for each in scores]
        yield [
            title,
            f"{re.match(r'[A-Za-z0-9]+', photos.title)[0]} ({len(photos.queries)})",
            *means,
        ]


@click.command()
@click.option(
    "--cache", type=Path, default=cache_folder() / "bench", help="Where vectors are kept."
)
@click.option("--threads", type=int)
def main(cache, threads):
    sets, precisions, languages = list(read_sets(Path(os.environ["XMODAL_DATA"]))), [], []
    cache.mkdir(parents=True, exist_ok=True)
    with shelve.open(cache / "vectors") as store:
        for title, model in MODELS.items():
            pair = [Vectors(store, model, precision, threads) for precision in ("float32", "int8")]
            precisions += precision_rows(title, *pair, sets)
            languages += language_rows(title, *pair, sets)
    header = ["Encoder", "Set (photos)", "float32", "Photos in int8", "Texts in int8 too"]
    header += ["Least cosine: photos, texts"]
    pages.fill("measurements/collections.md", "precision", pages.table(precisions, header))
    header = ["Encoder", "Set (queries)", *LANGUAGES]
    pages.fill("measurements/collections.md", "languages", pages.table(languages, header))


if __name__ == "__main__":
    main()
