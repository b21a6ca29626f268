"""New queries against vectors stored before `update`: for docs/measurements/accuracy.md.

    python -m bench.updates

Each draw fits on 10/11 of Flickr8k's training photos, and updates on all of them.
"""

import copy
import sys

import numpy as np
from tabulate import tabulate

import xmodal as xm
from bench.data import captioned, some_photos

MODELS = {
    "CCA": xm.baselines.CCA(),
    "Contrastive": xm.Contrastive(),
    "AutoModel": xm.AutoModel(None),
}


def mean_recall(queries, gallery, owner, metric):
    """mR, in percent, of two models' (photos, captions) embeddings of the test items."""
    labels = np.arange(len(queries[0])), owner
    recalls = [
        xm.metrics.hit_rate(queries[a], gallery[b], labels[a], labels[b], k=k, metric=metric)
        for a, b in ((0, 1), (1, 0))
        for k in (1, 5, 10)
    ]
    return 100 * np.mean(recalls)


def one_draw(model, train, test, seed):
    def embedded(fitted):
        return fitted.transform(test["image"].data, "image"), fitted.transform(test["text"], "text")

    n_photos = round(len(train["image"].data) / 1.1)
    model = copy.deepcopy(model).fit(some_photos(train, n_photos, seed))
    old = embedded(model)
    new = embedded(model.update(train))
    owner = test["image"].index
    is_new = np.arange(len(old[0])) % 2 == 0
    mixed = [
        np.where(rows[:, None], a, b)
        for rows, a, b in zip((is_new, is_new[owner]), new, old, strict=True)
    ]
    cases = (old, old), (new, old), (new, mixed), (new, new)
    return [mean_recall(queries, gallery, owner, model.metric) for queries, gallery in cases]


def main(names, n_draws=5):
    train, test = captioned("flickr8k/dino-minilm", "train", "test")
    rows = []
    for name in names:
        draws = np.array([one_draw(MODELS[name], train, test, seed) for seed in range(n_draws)])
        cells = zip(draws.mean(axis=0), draws.std(axis=0, ddof=1), strict=True)
        rows.append([f"`{name}`", *(f"{mean:.1f} ± {spread:.1f}" for mean, spread in cells)])
    header = ["Model", "Old model", "Old vectors", "Half old, half new", "New vectors"]
    print(tabulate(rows, header, tablefmt="github"))


if __name__ == "__main__":
    main(sys.argv[1:] or MODELS)
