"""Print MDLL's tables in docs/measurements/accuracy.md: ``python -m bench.accuracy_mdll``."""

import numpy as np
from sklearn.model_selection import RepeatedKFold, cross_val_score
from tabulate import tabulate

import xmodal as xm
from bench.data import MULTILABEL, real_split

SETS = ["wikipedia", *MULTILABEL]
ABLATIONS = {
    "`MDLL()`": {},
    "first layer alone, `max_iter=1`": {"max_iter": 1},
    "learned labels alone, `anchor=0`": {"anchor": 0.0},
    "the paper's L P, `anchor=None, sigma=100, mu=1`": {"anchor": None, "sigma": 100, "mu": 1},
    "the same, `max_iter=1`": {"anchor": None, "sigma": 100, "mu": 1, "max_iter": 1},
    "`weighting=0.625`": {"weighting": 0.625},
    "`weighting=0.625, max_iter=1`": {"weighting": 0.625, "max_iter": 1},
    "`weighting=0`": {"weighting": 0},
    "`standardize=True`": {"standardize": True},
    "`ridge=3`": {"ridge": 3},
    "`ridge=None`": {"ridge": None},
}


def show(rows, headers):
    print(tabulate(rows, headers, "github", floatfmt=".3f"), end="\n\n", flush=True)


def main():
    splits = {name: real_split(name) for name in SETS}
    rows = []
    for name, (views, labels, *test) in splits.items():
        report = xm.evaluate(xm.MDLL().fit(views, labels), *test)
        maps = report[0, 1].map, report[1, 0].map
        published = xm.MDLL.as_published().fit(views, labels).score(*test)
        rows.append([name, report[0, 1].chance, published, *maps, np.mean(maps)])
    show(rows, ["Data", "Chance", "As published", "Image → text", "Text → image", "`MDLL()`"])

    folds, rows = RepeatedKFold(n_splits=4, n_repeats=2, random_state=0), []
    for title, params in ABLATIONS.items():
        model = xm.MDLL(**params)
        maps = [cross_val_score(model, *split[:2], cv=folds).mean() for split in splits.values()]
        rows.append([title, maps[0], np.mean(maps[1:])])
    show(rows, ["Setting", "wikipedia", "The four multi-label sets"])


if __name__ == "__main__":
    main()
