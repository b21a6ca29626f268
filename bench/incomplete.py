"""Print the tables of docs/incomplete.md: ``python -m bench.incomplete``."""

import numpy as np
from tabulate import tabulate

import xmodal as xm
from bench.corel5k import corel5k
from bench.data import real_split

SETS = ["nuswide-851, dino + minilm", "mirflickr-724, dino + tags", "wikipedia"]
SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
DRAWS = range(5)


def some_labels(labels, share, seed):
    """The 0/1 matrix, with only a random share of its rows left."""
    matrix = labels if labels.ndim == 2 else labels[:, None] == np.unique(labels)
    order = np.random.default_rng(seed).permutation(len(matrix))
    return matrix * (order < round(share * len(matrix)))[:, None]


def few_pairs(views, n_pairs, seed):
    """The views with so many complete pairs, and which those are. The rest have one view each."""
    order = np.random.default_rng(seed).permutation(len(views))
    masks = [(order < n_pairs) | (order % 2 == side) for side in range(2)]
    named = zip(views.names, views.arrays, masks, strict=True)
    return xm.Views({name: xm.Partial(X[mask], mask) for name, X, mask in named}), order < n_pairs


def cell(maps):
    return f"{np.mean(maps):.3f} ± {np.std(maps, ddof=1):.3f}"


def main():
    splits = {name: real_split(name) for name in SETS} | {"Corel5k": corel5k()}
    columns = []
    for views, labels, *test in splits.values():
        column = [f"{xm.baselines.CCA().fit(views).score(*test):.3f}"]
        for share in SHARES:
            models = (xm.MDLL().fit(views, some_labels(labels, share, seed)) for seed in DRAWS)
            column.append(cell([model.score(*test) for model in models]))
        columns.append([*column, f"{xm.MDLL().fit(views, labels).score(*test):.3f}"])
    titles = ["None (`CCA`)", *(f"{share:.0%}" for share in SHARES), "All"]
    rows = zip(titles, *columns, strict=True)
    print(tabulate(rows, ["Labels", *splits], "github", disable_numparse=True), end="\n\n")

    views, labels, *test = splits[SETS[0]]
    draws, rows = [few_pairs(views, 60, seed) for seed in DRAWS], []
    for model in (xm.MDLL(), xm.baselines.MLCCA(), xm.baselines.LCFS(), xm.baselines.LGCFL()):
        alone = [model.fit(views[paired], labels[paired]).score(*test) for _, paired in draws]
        taught = [model.fit(partial, labels).score(*test) for partial, _ in draws]
        whole = model.fit(views, labels).score(*test)
        rows.append([f"`{type(model).__name__}`", cell(alone), cell(taught), f"{whole:.3f}"])
    headers = ["Model", "The 60 pairs", "With the one-view items", "All complete"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
