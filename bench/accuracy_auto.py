"""The accuracy table of docs/beyond.md: ``XMODAL_DATA=... python -m bench.accuracy_auto``.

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
    return [
        name if labelled else f"{name}, no labels",
        *scores,
        report.mean_map,
        report["image", "text"].map,
        report["text", "image"].map,
        f"{model.search_time_:.0f}{' (limit hit)' * model.timed_out_} / {seconds:.0f}",
        f"{winner['model']} on {winner['features'].replace('|', 'and')}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time-limit", type=float, default=xm.AutoModel().time_limit)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    rows = [measure(*row, options.time_limit, options.threads) for row in ROWS]
    header = ["Data", "Linear", "Kernel on images", "AutoModel", "Image query", "Text query"]
    print(tabulate(rows, [*header, "Search / fit, s", "Winner"], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
