"""The tables on binary codes in docs/measurements/accuracy.md, from the sets in XMODAL_DATA.

python -m bench.accuracy_codes [labelled] [features] [captions]
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

import xmodal as xm
from bench import pages
from bench.data import data_folder, real_split

LENGTHS, SEEDS = (16, 32, 64), range(5)
CROSS = [("image", "text"), ("text", "image")]
MULTILABEL = "nuswide-851, dino + minilm", "mirflickr-724, dino + tags"
PUBLISHED = [
    ["SCRATCH, as printed", "0.370 / 0.747", "0.387 / 0.754", "0.405 / 0.765"],
    ["SDMCH, as printed", "", "0.384 / 0.767", "0.392 / 0.770"],
]


class Tables:
    """Each method gives a table's header and rows. Fitted models are kept in a folder."""

    def __init__(self, folder, n_threads):
        self.folder, self.n_threads = folder, n_threads
        folder.mkdir(parents=True, exist_ok=True)

    def fitted(self, name, views, labels, model=None):
        if not (path := self.folder / f"{name}.xmodal").exists():
            model = (model or xm.AutoModel(None)).set_params(n_threads=self.n_threads)
            xm.save(model.fit(views, labels), path)
        return xm.load(path)

    def labelled(self):
        official = train, y, test, test_y = real_split("wikipedia")
        whole = xm.Views({name: np.vstack([train[name], test[name]]) for name in train.names})
        drawn = [train_test_split(whole, np.r_[y, test_y], random_state=seed) for seed in SEEDS]
        runs = {
            "Wikipedia, official split": [("wikipedia", official)] * len(SEEDS),
            "Wikipedia, random 75 / 25 splits": [
                (f"wikipedia {seed}", (a, c, b, d)) for seed, (a, b, c, d) in enumerate(drawn)
            ],
        }
        for name in MULTILABEL:
            runs[name] = [(name, real_split(name))] * len(SEEDS)
        rows = []
        for title, splits in runs.items():
            maps = [self._from_labels(*split, seed) for seed, split in enumerate(splits)]
            rows.append([title, *(spread(cell) for cell in np.swapaxes(maps, 0, 1))])
        return ["", *(f"{n} bits" for n in LENGTHS)], PUBLISHED + rows

    def _from_labels(self, name, split, seed):
        train, y, test, test_y = split
        model, maps = self.fitted(name, train, y), []
        for n_bits in LENGTHS:
            codes = xm.BinaryCodes(
                model, n_bits, gallery="labelled", prefit=True, random_state=seed
            )
            asked = {"gallery": train, "gallery_labels": y, "directions": CROSS}
            report = xm.evaluate(codes.fit(train, y), test, test_y, **asked)
            maps.append([report[pair].map for pair in CROSS])
        return maps

    def features(self):
        rows = []
        for title in ("wikipedia", *MULTILABEL, "wikipedia, no labels"):
            train, y, test, test_y = real_split(name := title.removesuffix(", no labels"))
            model = self.fitted(title, train, labels := y if name == title else None)
            rows.append([title, f"{model.score(test, test_y):.3f}"])
            for n_bits in LENGTHS:
                coded = (xm.BinaryCodes(model, n_bits, prefit=True, random_state=s) for s in SEEDS)
                rows[-1].append(spread([[c.fit(train, labels).score(test, test_y)] for c in coded]))
        return ["`AutoModel` on", "Real-valued", *(f"{n} bits" for n in LENGTHS)], rows

    def captions(self):
        arrays = np.load(data_folder() / "flickr8k" / "dino-minilm.npz")
        photos, captions = (arrays[name].astype(np.float32) for name in ("image", "text"))
        owner, parts = arrays["owner"], arrays["part"][arrays["owner"]]
        views = xm.Views(image=xm.Repeated(photos, owner), text=captions)
        train = views[parts == "train"]
        model = self.fitted("flickr8k", train, None, xm.Contrastive())
        used, owner = np.unique(owner[parts == "test"], return_inverse=True)
        test, owners = [photos[used], captions[parts == "test"]], [np.arange(len(used)), owner]
        real = [model.transform(rows, view) for view, rows in enumerate(test)]

        def mean_recall(search):
            hits = [owners[1 - a][search(a, 1 - a)[1]] == owners[a][:, None] for a in (0, 1)]
            return 100 * np.mean(
                [hit[:, :k].any(axis=1).mean() for hit in hits for k in (1, 5, 10)]
            )

        def coded(seed):
            coder = xm.BinaryCodes(model, 256, prefit=True, random_state=seed).fit(train)
            codes = [coder.transform(rows, view) for view, rows in enumerate(test)]
            index = [xm.Index(rows, "hamming") for rows in codes]
            return [
                mean_recall(lambda a, b: index[b].search(codes[a])),
                mean_recall(lambda a, b: index[b].rerank(codes[a], coder.real_queries(test[a], a))),
                mean_recall(
                    lambda a, b: index[b].rerank(
                        codes[a], real[a], gallery=real[b], metric=model.metric
                    )
                ),
            ]

        whole = mean_recall(lambda a, b: xm.Index(real[b], model.metric).search(real[a]))
        titles = "Codes alone", "Then `real_queries` against the codes", "Then the embeddings"
        found = zip(titles, np.transpose([coded(seed) for seed in SEEDS[:3]]), strict=True)
        rows = [[title, spread(x[:, None], 1), f"{x.mean() / whole:.1%}"] for title, x in found]
        return ["Search", "mR", "Share"], [["Real-valued", f"{whole:.1f}", ""], *rows]


def spread(values, digits=3):
    """Each column's mean ± its standard deviation."""
    pairs = zip(np.mean(values, axis=0), np.std(values, axis=0, ddof=1), strict=True)
    return " / ".join(f"{mean:.{digits}f} ± {sd:.{digits}f}" for mean, sd in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["labelled", "features", "captions"])
    parser.add_argument("--cache", type=Path, default="build/codes", help="for the fitted models")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--update", action="store_true", help="rewrite the tables in the docs")
    options = parser.parse_args()
    for name in options.tables:
        header, rows = getattr(Tables(options.cache, options.threads), name)()
        print(text := pages.table(rows, header), flush=True)
        if options.update:
            pages.fill("measurements/accuracy.md", name, text)


if __name__ == "__main__":
    main()
