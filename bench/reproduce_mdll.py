"""The MDLL paper's tables, precision-recall curves and sensitivity to p.

python -m bench.reproduce_mdll                            the sets in XMODAL_DATA
python -m bench.reproduce_mdll --voc DIR --nuswide DIR    the paper's own sets
"""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

import xmodal as xm
from bench.data import MULTILABEL, real_split
from bench.reproduction import Output, options, panels
from xmodal.baselines import CCA, LCFS, LGCFL, MLCCA

#: Tables 1 to 3 of the paper: text → image and image → text.
PRINTED = {
    "VOC 2007": {
        "CCA": (0.3073, 0.2945),
        "LCFS": (0.4278, 0.3355),
        "LGCFL": (0.4362, 0.3440),
        "ml-CCA": (0.4280, 0.3584),
        "MDLL": (0.4604, 0.3745),
    },
    "NUS-WIDE": {
        "CCA": (0.2869, 0.2667),
        "LCFS": (0.4742, 0.3363),
        "LGCFL": (0.4972, 0.3907),
        "ml-CCA": (0.4689, 0.3908),
        "MDLL": (0.4874, 0.4037),
    },
    "LabelMe": {
        "CCA": (0.5656, 0.5753),
        "LCFS": (0.7898, 0.8067),
        "LGCFL": (0.8390, 0.7961),
        "ml-CCA": (0.8175, 0.8081),
        "MDLL": (0.8601, 0.8559),
    },
}
DIRECTIONS = [("text", "image"), ("image", "text")]
SIZES = [5, 10, 20, 50, 100, 200]
N_CONCEPTS, NUSWIDE_TRAIN, NUSWIDE_TEST = 10, 40_834, 27_159


class Task(NamedTuple):
    """A split, and the paper's p and μ for it."""

    views: xm.Views
    labels: np.ndarray
    test: xm.Views
    test_labels: np.ndarray
    p: int = 100
    mu: float = 1.0


def image_and_text(data):
    if data.train.views is None or len(data.train.views.names) != 2:
        raise SystemExit(f"{data.path} must hold the image features and the tags:\n{data}")
    return data


def voc(path):
    data = image_and_text(xm.datasets.load(path, split="official"))
    return Task(data.train.views, data.train.labels, data.test.views, data.test.labels, mu=0.1)


def nuswide(path):
    """The paper does not say which 67,993 items it chose, so they are drawn at random."""
    part = image_and_text(xm.datasets.load(path, top_labels=N_CONCEPTS, split=False)).train
    rows = np.random.default_rng(0).permutation(len(part))[: NUSWIDE_TRAIN + NUSWIDE_TEST]
    train, test = np.split(rows, [len(rows) * NUSWIDE_TRAIN // (NUSWIDE_TRAIN + NUSWIDE_TEST)])
    return Task(part.views[train], part.labels[train], part.views[test], part.labels[test], p=200)


def compare(task, n_candidates):
    """The published forms with only p tuned, and each method tuned from its defaults."""
    authors = {"balance": False, "unit_labels": False, "weighting": 0, "standardize": False}
    published = {
        "CCA, textbook": CCA(task.p, ridge=0, weighting=0),
        "ml-CCA, unweighted": MLCCA(task.p, ridge=0.25, **authors),
        "MDLL, as published": xm.MDLL.as_published(n_components=task.p, mu=task.mu),
    }
    tuned = {"CCA": CCA(), "LCFS": LCFS(), "LGCFL": LGCFL(), "ml-CCA": MLCCA(), "MDLL": xm.MDLL()}
    comparison = xm.compare(
        published | tuned,
        task.views,
        task.labels,
        test=task.test,
        test_labels=task.test_labels,
        n_repeats=1,
        n_candidates=n_candidates,
        grids={name: {"n_components": [10, 20, 50]} for name in published},
    )
    return {name: comparison[name] for name in published | tuned}, comparison


def cell(figures):
    return "{:.3f} / {:.3f}".format(*figures) if figures else ""


def write_tables(output, comparisons):
    rows = [[name, *(cell(t[name]) for t in PRINTED.values())] for name in PRINTED["LabelMe"]]
    output.table("MDLL tables 1 to 3, printed", ["Method", *PRINTED], rows)
    columns = {}
    for title, (results, comparison) in comparisons.items():
        columns["Method"] = ["Chance", *results]
        columns[title] = [f"{comparison.chance:.3f}"] + [
            "failed"
            if result.error
            else cell([result.direction_maps[pair][0] for pair in DIRECTIONS])
            + " ↓" * (result.p_value < 0.05)
            for result in results.values()
        ]
    output.table("MDLL tables 1 to 3, ours", list(columns), zip(*columns.values(), strict=True))


def write_curves(output, comparisons):
    titles = [f"{title}\n{a} → {b}" for a, b in DIRECTIONS for title in comparisons]
    figure, axes = panels(titles, "recall", "precision", n_rows=2)
    cases = [(pair, *both) for pair in DIRECTIONS for both in comparisons.values()]
    for ax, (pair, results, comparison) in zip(axes, cases, strict=True):
        for i, (name, result) in enumerate(results.items()):
            if not result.error:
                style = f"C{i}" + ("--" if "," in name else "-")
                ax.plot(comparison.recall, result.curves[pair], style, label=name)
    output.figure("mdll-curves", figure)


def write_sensitivity(output, title, task):
    figure, axes = panels([f"{title}: {a} → {b}" for a, b in DIRECTIONS], "p", "MAP")
    models = {"MDLL, as published": xm.MDLL.as_published(mu=task.mu), "MDLL": xm.MDLL()}
    for (name, model), style in zip(models.items(), ("C2o--", "C7o-"), strict=True):
        fits = (clone(model).set_params(n_components=p).fit(*task[:2]) for p in SIZES)
        reports = [xm.evaluate(fit, *task[2:4], directions=DIRECTIONS) for fit in fits]
        for ax, pair in zip(axes, DIRECTIONS, strict=True):
            ax.semilogx(SIZES, [report[pair].map for report in reports], style, label=name)
            ax.set_xticks(SIZES, SIZES)
            ax.minorticks_off()
    output.figure("mdll-sensitivity", figure)


def main(argv=None):
    parser = options(__doc__)
    parser.add_argument("--voc", type=Path, help="Hwang and Grauman's train.mat and test.mat")
    parser.add_argument("--nuswide", type=Path, help="the official distribution")
    parser.add_argument("--candidates", type=int, default=8, help="settings tried for each method")
    arguments = parser.parse_args(argv)
    tasks = {"VOC 2007": voc(arguments.voc)} if arguments.voc else {}
    tasks |= {"NUS-WIDE": nuswide(arguments.nuswide)} if arguments.nuswide else {}
    tasks = tasks or {name: Task(*real_split(name)) for name in MULTILABEL}
    output, comparisons = Output(arguments), {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "n_components=")
        for title, task in tasks.items():
            comparisons[title] = compare(task, arguments.candidates)
            print(f"{title}\n\n{comparisons[title][1]}\n", flush=True)  # the times are table 4
        write_tables(output, comparisons)
        write_curves(output, comparisons)
        write_sensitivity(output, *next(iter(tasks.items())))


if __name__ == "__main__":
    main()
