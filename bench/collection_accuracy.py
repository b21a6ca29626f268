"""Tables of docs/measurements/collections.md: ``python -m bench.collection_accuracy``.

Give it a CASE and a FOLDER.
FOLDER keeps what a case prepares. The data sets are found through XMODAL_DATA.
"""

import csv
import os
import re
import shelve
import warnings
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import click
import numpy as np
from PIL import Image
from sklearn.metrics import average_precision_score

import xmodal as xm
from bench import pages

DATA = Path(os.environ.get("XMODAL_DATA", "."))
SIGLIP = "google/siglip-base-patch16-224"


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Precomputed:
    """SigLIP, with the data sets' own vectors for photos, and queries' kept in a file.

    Captions get no real vectors, since nothing here learns from them.
    """

    name, shared_space = "precomputed", True

    def __init__(self, folder):
        self.photos, self.file = {}, str(folder / "queries")
        for name in ("ucm", "flickr8k", "corel5k"):
            arrays = np.load(DATA / name / "siglip.npz")
            ids = (f"{name}/{each}" for each in arrays["name"])
            self.photos |= dict(zip(ids, arrays["image"], strict=True))
        self.queries = {}

    def expect(self, queries):
        with shelve.open(self.file) as kept:
            if new := [query for query in dict.fromkeys(queries) if query not in kept]:
                kept.update(zip(new, xm.encoders.Encoder(SIGLIP).encode_texts(new), strict=True))
            self.queries |= {query: kept[query] for query in queries}

    def encode_images(self, paths):
        return [self.photos[f"{path.parent.name}/{path.name}"] for path in paths]

    def encode_texts(self, texts):
        return [self.queries.get(text, np.ones(768)) for text in texts]


def indexed(path, sets, encoder, captions):
    """A collection of some data sets' photos, with these captions."""
    (photos := path.with_suffix(".photos")).mkdir(exist_ok=True)
    for name in sets:
        if not (photos / name).exists():
            (photos / name).symlink_to(DATA / name / "images")
    (collection := xm.Collection(path, encoder)).add(photos, captions)
    return collection


def settings(queries):
    """By title: the data sets, the captions given, and each query's relevant photos."""
    aerial, street, labels, train = defaultdict(list), defaultdict(list), {}, {}
    for row in read_csv(DATA / "ucm/captions.csv"):
        aerial[name := f"ucm/{row['image']}"].append(row["caption"])
        labels[name] = row["label"]
        train |= {name: aerial[name]} if row["split"] == "train" else {}
    there = set(os.listdir(DATA / "flickr8k/images"))
    for line in (DATA / "flickr8k/Flickr8k.token.txt").read_text().splitlines():
        if (name := line.partition("#")[0]) in there:
            street[f"flickr8k/{name}"].append(line.partition("\t")[2])
    rows = read_csv(DATA / "corel5k/tags.csv")
    tags = {f"corel5k/{row['image']}": row["tags"].split() for row in rows}
    answers = defaultdict(dict)
    for row in read_csv(queries):
        pattern = re.compile(row["relevant"], re.IGNORECASE)
        answers[row["set"]][row["query"]] = {
            "ucm": {name for name in labels if labels[name] == row["relevant"]},
            "flickr8k": {n for n in street if sum(map(bool, map(pattern.search, street[n]))) > 1},
        }.get(row["set"])
    tagged = defaultdict(set)
    for name, its in tags.items():
        for tag in its:
            tagged[tag].add(name)
    common = {tag: names for tag, names in tagged.items() if len(names) >= 50}
    classes = sorted(set(labels.values()))[::2]

    def every(step, captions):
        return dict(list(captions.items())[::step])

    return {
        "UCM, every fifth photo": (["ucm"], every(5, train), answers["ucm"]),
        "UCM, every other class": (
            ["ucm"],
            {name: its for name, its in train.items() if labels[name] in classes},
            answers["ucm"],
        ),
        "UCM, all; with street photos": (["ucm", "flickr8k"], train, answers["ucm"]),
        "The same, street queries": (["ucm", "flickr8k"], train, answers["flickr8k"]),
        "Flickr8k, every other photo": (["flickr8k"], every(2, street), answers["flickr8k"]),
        "Corel5k, tags of every third": (["corel5k"], every(3, tags), common),
    }


def keywords(folder, queries):
    """Visual queries with and without keywords, where only some photos have captions."""
    encoder, rows = Precomputed(folder), []
    for number, (title, (sets, captions, answers)) in enumerate(settings(queries).items()):
        encoder.expect(list(answers))
        collection = indexed(folder / f"keywords-{number}", sets, encoder, captions)
        scores = np.array(
            [
                [_scores(collection, query, mode, right, captions) for mode in ("visual", "both")]
                for query, right in answers.items()
            ]
        )
        gains = scores[:, 1, 0] - scores[:, 0, 0]
        visual, both = np.nanmean(scores, axis=0)
        rows.append(
            [
                f"{title} ({len(answers)})",
                f"{visual[0]:.3f} → {both[0]:.3f}",
                f"{gains.mean():+.3f} ± {gains.std(ddof=1):.3f}; {gains.min():+.3f}",
                f"{visual[1]:.3f} → {both[1]:.3f}",
                f"{visual[2]:.1f} → {both[2]:.1f}",
            ]
        )
    header = ["Captions (queries)", "MAP", "Change ± s.d.; worst", "MAP of the uncaptioned"]
    return pages.table(rows, [*header, "Right and uncaptioned, of the top 20"])


def _scores(collection, query, mode, right, captions):
    ranked = [hit.id for hit in collection.search(query, k=len(collection), mode=mode)]
    is_right = np.array([name in right for name in ranked])
    bare, order = np.array([name not in captions for name in ranked]), -np.arange(len(ranked))
    among_bare = (
        average_precision_score(is_right[bare], order[bare]) if any(is_right[bare]) else np.nan
    )
    return average_precision_score(is_right, order), among_bare, np.sum((is_right & bare)[:20])


def _scaled(picture, factor, how=Image.Resampling.LANCZOS):
    return picture.resize([round(side * factor) for side in picture.size], how)


def _shifted(picture):
    return picture.crop((picture.width // 33, 0, picture.width, picture.height * 32 // 33))


def _patched(picture):
    patch = picture.crop((0, 0, picture.width // 8, picture.height // 8))
    picture.paste(patch, (picture.width // 2, picture.height // 2))
    return picture


#: By title: what is done to a photo, and the suffix and quality that it is saved with.
CHANGES = {
    "JPEG quality 60": (Image.Image.copy, ".jpg", 60),
    "JPEG quality 20": (Image.Image.copy, ".jpg", 20),
    "WebP quality 50": (Image.Image.copy, ".webp", 50),
    "GIF": (Image.Image.copy, ".gif", 0),
    "Twice the size": (lambda p: _scaled(p, 2, Image.Resampling.BICUBIC), ".jpg", 75),
    "Half the size, quality 50": (lambda p: _scaled(p, 0.5, Image.Resampling.BILINEAR), ".jpg", 50),
    "A third of the size": (lambda p: _scaled(p, 1 / 3), ".jpg", 75),
    "0.7 of the size, nearest neighbour": (lambda p: _scaled(p, 0.7, 0), ".png", 0),
    "No copy: the frame moved by 3%": (_shifted, ".jpg", 90),
    "No copy: 1/64 of the area replaced": (_patched, ".jpg", 90),
}


class Blind:
    """Copies are found without vectors."""

    name, shared_space = "blind", True

    def encode_images(self, inputs):
        return np.ones((len(inputs), 1))

    encode_texts = encode_images


def duplicates(folder, queries, n_each=100):
    """Each change is made to other photos, and the results are mixed with the whole data set."""
    columns = []
    for name in ("ucm", "corel5k"):
        files, made = sorted((DATA / name / "images").iterdir()), {}
        (copies := folder / f"copies-{name}.photos/made").mkdir(parents=True, exist_ok=True)
        chosen = np.random.default_rng(1).permutation(len(files))[: n_each * len(CHANGES)]
        for row, title in zip(chosen, np.repeat(list(CHANGES), n_each), strict=True):
            change, suffix, quality = CHANGES[title]
            if not (path := copies / f"{row}{suffix}").exists():
                change(Image.open(files[row]).convert("RGB")).save(path, quality=quality)
            made[f"made/{path.name}"] = title, f"{name}/{files[row].name}"
        groups = indexed(folder / f"copies-{name}", [name], Blind(), None).duplicates()
        pairs = {frozenset(pair) for group in groups for pair in combinations(group, 2)}
        counts = dict.fromkeys(CHANGES, 0)
        for copy, (title, original) in made.items():
            counts[title] += frozenset((copy, original)) in pairs
        sources = {frozenset(made.get(each, (0, each))[1] for each in pair) for pair in pairs}
        others = [sorted(pair) for pair in sources if len(pair) > 1]
        print(f"Different files of {name} in one group: {others}")
        columns.append([*counts.values(), len(others)])
    titles = [*CHANGES, "Pairs of the set's own files that are grouped"]
    header = [f"Of {n_each} changed photos, grouped with their original", "UCM", "Corel5k"]
    return pages.table(list(zip(titles, *columns, strict=True)), header)


CASES = {case.__name__: case for case in (keywords, duplicates)}


@click.command()
@click.argument("case", type=click.Choice(list(CASES)))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--queries", default=DATA / "queries.csv", help="Queries, and their answers.")
def main(case, folder, queries):
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", UserWarning)
    print(text := CASES[case](folder, queries))
    pages.fill("measurements/collections.md", case, text)


if __name__ == "__main__":
    main()
