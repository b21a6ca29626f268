"""Print MDLL with few labels, for docs/measurements/accuracy.md: ``python -m bench.incomplete``."""

import numpy as np
from tabulate import tabulate

import xmodal as xm
from bench.corel5k import corel5k
from bench.data import real_split

SETS = ["nuswide-851, dino + minilm", "mirflickr-724, dino + tags", "wikipedia"]
SHARES = (0.01, 0.05, 0.2, 0.5)
DRAWS = range(5)


def some_labels(labels, share, seed):
    """The 0/1 matrix, with only a random share of its rows left."""
    matrix = labels if labels.ndim == 2 else labels[:, None] == np.unique(labels)
    order = np.random.default_rng(seed).permutation(len(matrix))
    return matrix * (order < round(share * len(matrix)))[:, None]


def cell(maps):
    return f"{np.mean(maps):.3f} ± {np.std(maps, ddof=1):.3f}"


def main():
    splits = {name: real_split(name) for name in SETS} | {"corel5k": corel5k()}
    rows = []
    for name, (views, labels, *test) in splits.items():
        rows.append([name])
        for share in SHARES:
            models = (xm.MDLL().fit(views, some_labels(labels, share, seed)) for seed in DRAWS)
            rows[-1].append(cell([model.score(*test) for model in models]))
    header = ["`MDLL` on", *(f"{share:.0%}" for share in SHARES)]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
