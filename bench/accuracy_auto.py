"""Print a table of docs/measurements/accuracy.md: ``python -m bench.accuracy_auto``.

Each model is fitted on a data set's training split, and scored on its test split.
"""

import argparse
import time

from tabulate import tabulate

import xmodal as xm
from bench.data import MULTILABEL, real_split

#: The data set, and whether training sees its labels.
ROWS = [("wikipedia", False), ("wikipedia", True), *((name, True) for name in MULTILABEL)]


def measure(name, labelled, time_limit, n_threads):
    train, labels, test, test_labels = real_split(name)
    labels = labels if labelled else None
    plain = xm.SemanticMatching if labelled else xm.baselines.CCA
    maps = {"image": xm.KernelMap(n_threads=n_threads)}
    rivals = [plain(n_threads=n_threads), xm.ViewPipeline(maps, plain(n_threads=n_threads))]
    scores = [model.fit(train, labels).score(test, test_labels) for model in rivals]

    start = time.perf_counter()
    model = xm.AutoModel(time_limit, n_threads=n_threads).fit(train, labels)
    seconds = time.perf_counter() - start
    report = xm.evaluate(model, test, test_labels, directions="cross")
    winner = next(row for row in model.leaderboard_ if row["chosen"])
    title = name if labelled else f"{name}, no labels"
    print(
        f"{title}: {winner['model']} on {winner['features']} won. Image queries score "
        f"{report['image', 'text'].map:.3f}, text queries {report['text', 'image'].map:.3f}. "
        f"The fit took {seconds:.0f} s{', and reached its limit' * model.timed_out_}."
    )
    return [title, *scores, report.mean_map]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time-limit", type=float, default=xm.AutoModel().time_limit)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    rows = [measure(*row, options.time_limit, options.threads) for row in ROWS]
    print(tabulate(rows, ["Data", "Linear", "Kernel", "`AutoModel`"], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
