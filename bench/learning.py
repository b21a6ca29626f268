"""What `Collection.learn` does to short queries, for docs/measurements/collections.md.

    python -m bench.learning [CASE ...] [--folder FOLDER] [--mode visual|both] [--draws N]

Photos and captions get the SigLIP vectors that are stored with the data sets, so only short texts
are encoded. Those, and the collections, are kept in the folder for the next run.
"""

import argparse
import csv
import os
import re
import shutil
import tempfile
import time
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

import xmodal as xm

DATA = Path(os.environ.get("XMODAL_DATA", "data"))
SIGLIP = "google/siglip-base-patch16-224"


class StoredFeatures:
    """An encoder that looks vectors up. A photo's file is a pixel that holds its name."""

    name, shared_space = "stored SigLIP", True

    def __init__(self, folder):
        self.photos, self.texts, self.file = {}, {}, folder / "texts.npz"
        self.encoded = {}
        if self.file.exists():
            with np.load(self.file) as known:
                self.encoded = dict(zip(known["texts"].tolist(), known["vectors"], strict=True))

    def encode_images(self, paths):
        return np.array([self.photos[Path(path).name] for path in paths])

    def encode_texts(self, texts):
        known = self.texts | self.encoded
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            self.encoded |= dict(zip(new, siglip().encode_texts(new), strict=True))
            np.savez(self.file, texts=list(self.encoded), vectors=list(self.encoded.values()))
        return np.array([self.encoded.get(text, known.get(text)) for text in texts])


@cache
def siglip():
    return xm.encoders.Encoder(SIGLIP)


def rows_of(name):
    with open(DATA / name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def ucm(encoder):
    """Each photo's captions, class and split."""
    rows, captions = rows_of("ucm/captions.csv"), defaultdict(list)
    with np.load(DATA / "ucm/siglip.npz") as stored:
        encoder.photos |= dict(zip(stored["name"].tolist(), stored["image"], strict=True))
        encoder.texts |= dict(zip((tidy(r["caption"]) for r in rows), stored["text"], strict=True))
    for row in rows:
        captions[row["image"]].append(tidy(row["caption"]))
    training = [
        name for name, row in {r["image"]: r for r in rows}.items() if row["split"] != "test"
    ]
    return captions, {row["image"]: row["label"] for row in rows}, training


def flickr(encoder):
    """The captions of the 1,000 test photos."""
    captions = defaultdict(list)
    for line in (DATA / "flickr8k/Flickr8k.token.txt").read_text().splitlines():
        name, text = line.split("\t")
        captions[name.partition("#")[0]].append(tidy(text))
    with np.load(DATA / "flickr8k/siglip.npz") as stored:
        names = stored["name"].tolist()
        encoder.photos |= dict(zip(names, stored["image"], strict=True))
        texts = [text for name in names for text in captions[name]]
        encoder.texts |= dict(zip(texts, stored["text"], strict=True))
        return {
            n: captions[n] for n, part in zip(names, stored["part"], strict=True) if part == "test"
        }


def tidy(text):
    return " ".join(text.split())


def add(collection, folder, names, captions=None, draw=0, **reading):
    """The files differ from draw to draw, and so does the choice of the held-out photos."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        content = f"{draw} {name}".encode()
        Image.frombytes("L", (len(content), 1), content).save(folder / name, format="PNG")
    with warnings.catch_warnings(action="ignore"):  # of photos with no caption
        collection.add(folder, captions, **reading)


def aerial_queries(classes):
    groups = defaultdict(dict)
    for row in rows_of("queries.csv"):
        if row["set"] == "ucm":
            right = {name for name, label in classes.items() if label == row["relevant"]}
            groups[row["group"]][row["query"]] = right
    return dict(groups)


def street_queries(captions):
    def answers(pattern):
        matches = {n: [re.search(pattern, text.lower()) for text in captions[n]] for n in captions}
        return {name for name, found in matches.items() if sum(map(bool, found)) >= 2}

    rows = (row for row in rows_of("queries.csv") if row["set"] == "flickr8k")
    return {"street": {row["query"]: answers(row["relevant"]) for row in rows}}


def mean_precision(collection, queries, scored, **how):
    precisions = []
    for query, right in queries.items():
        hits = collection.search(query, k=len(collection), **how)
        ranks = 1 + np.flatnonzero([hit.id in right for hit in hits if hit.id in scored])
        if len(ranks):
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return np.mean(precisions)


def with_captions(case, collection, folder, draw, mode):
    """Each group of queries' MAP on the photos with no caption, untrained and learned."""
    street = flickr(collection.encoder)
    if case == "street":
        captions, groups, given = street, street_queries(street), list(street)[draw % 2 :: 2]
    else:
        captions, classes, training = ucm(collection.encoder)
        groups, seen = aerial_queries(classes), sorted(set(classes.values()))[draw % 2 :: 2]
        given = {
            "fifth": training[draw % 5 :: 5],
            "classes": [name for name in training if classes[name] in seen],
            "added": training,
        }[case]
    add(collection, folder / "photos", captions, {name: captions[name] for name in given}, draw)
    collection.learn()
    if case == "added":
        add(collection, folder / "street", street)
        groups |= street_queries(street)
    if case == "classes":
        both = groups["own words"] | groups["other words"]
        groups["no captions"] = {q: right for q, right in both.items() if not right & set(given)}
    scored = set(collection) - set(given)
    return {
        group: [
            mean_precision(collection, queries, scored, mode=mode, learned=b) for b in (False, True)
        ]
        for group, queries in groups.items()
    }


def recall(case, collection, folder, draw, mode):
    """UCM's published split, and whole captions."""
    captions, _, training = ucm(collection.encoder)
    (listed := folder / "test.txt").write_text("\n".join(set(captions) - set(training)))
    (others := folder / "train.txt").write_text("\n".join(training))
    splits = {"train": others, "test": listed}
    add(collection, folder / "photos", captions, dict(captions), draw, splits=splits)
    report, test = collection.learn(), sorted(set(captions) - set(training))
    photos = np.float32([collection.encoder.photos[name] for name in test])
    texts = np.float32([collection.encoder.texts[text] for name in test for text in captions[name]])
    learned = map(collection.model.transform, (photos, texts), ("image", "text"))
    return {
        "mR": [report.untrained, report.after],
        "mR, if only a photo's own captions count": [
            own_recall(photos, texts),
            own_recall(*learned),
        ],
    }


def own_recall(photos, texts):
    """The published protocol, with five captions a photo. Ties fall at random."""
    scores = np.float64(texts) @ photos.T
    scores += 1e-6 * np.random.default_rng(0).random(scores.shape)
    own = scores[np.arange(len(texts)), np.arange(len(texts)) // 5]
    ranks = (scores > own[:, None]).sum(axis=1), (scores > own.reshape(-1, 5).max(1)).sum(axis=0)
    return np.mean([np.mean(rank < k) for rank in ranks for k in (1, 5, 10)])


def with_tags(case, collection, folder, draw, mode):
    """Corel5k's 260 words on its test photos, which are given no tags."""
    rows = rows_of("corel5k/tags.csv")
    with np.load(DATA / "corel5k/siglip.npz") as stored:
        collection.encoder.photos |= dict(
            zip(stored["name"].tolist(), stored["image"], strict=True)
        )
    with open(table := folder / "tags.csv", "w", newline="") as file:
        lines = ((r["image"], r["tags"] * (r["split"] != "test"), r["split"]) for r in rows)
        csv.writer(file).writerows([("image", "tags", "split"), *lines])
    add(
        collection, folder / "photos", [r["image"] for r in rows], table, draw, caption_column=False
    )
    test = {row["image"]: row["tags"].split() for row in rows if row["split"] == "test"}
    known = {word for row in rows if row["split"] != "test" for word in row["tags"].split()}
    words = sorted(known & {word for its in test.values() for word in its})
    queries = {word: {name for name in test if word in test[name]} for word in words}

    def measured():
        suggested = {n: {each.text for each in collection.suggest(n, "tags")} for n in test}
        n_right = np.array([sum(w in suggested[n] for n in queries[w]) for w in words])
        n_given = np.array([sum(w in its for its in suggested.values()) for w in words])
        precision = np.mean(n_right / np.maximum(n_given, 1))
        recall = np.mean(n_right / [len(queries[word]) for word in words])
        return mean_precision(collection, queries, test, mode=mode, where={"split": "test"}), 2 / (
            1 / precision + 1 / recall
        )

    before = measured()
    start = time.process_time()
    print(collection.learn(labels="tags"), f"({time.process_time() - start:.0f} CPU seconds)")
    return dict(zip(("MAP", "F1"), zip(before, measured(), strict=True), strict=True))


CASES = dict.fromkeys(("fifth", "classes", "added", "street"), with_captions)
CASES |= {"recall": recall, "tags": with_tags}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--mode", default="visual")
    parser.add_argument("--draws", type=int, default=3)
    given = parser.parse_args()
    root = given.folder or Path(tempfile.mkdtemp())
    root.mkdir(exist_ok=True)
    for case in given.cases:
        results = defaultdict(list)
        for draw in range(given.draws):
            shutil.rmtree(folder := root / case, ignore_errors=True)
            folder.mkdir()
            collection, start = xm.Collection(folder / "c", StoredFeatures(root)), time.time()
            for name, pair in CASES[case](case, collection, folder, draw, given.mode).items():
                results[name].append(pair)
            print(
                f"{case}, draw {draw}: {collection.model}, {time.time() - start:.0f} s", flush=True
            )
        for name, pairs in results.items():
            (before, after), spread = np.mean(pairs, axis=0), np.std(pairs, axis=0)[1]
            least = min(b - a for a, b in pairs)
            print(f"  {name}: {before:.3f} to {after:.3f} ± {spread:.3f} (least gain {least:+.3f})")


if __name__ == "__main__":
    main()
