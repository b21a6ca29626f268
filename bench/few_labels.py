"""Two tables and a plot of docs/measurements/accuracy.md: ``python -m bench.few_labels``.

Some training rows keep their labels, or their second view. Every model has its default settings,
and is scored on the whole test split. It takes about a quarter of an hour of one core.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import xmodal as xm
from bench import pages
from bench.data import data_folder, real_split

#: Each data set, and how many draws of the labelled rows it gets.
SETS = {
    "nuswide-851, dino + minilm": 5,
    "mirflickr-724, dino + tags": 5,
    "wikipedia": 1,
    "corel5k": 1,
}
SHARES = (0.01, 0.05, 0.25, 1)
#: The largest set is slow, so it is measured where harm is likeliest, and is not plotted.
FEWER_SHARES = {"corel5k": (0.01, 0.05)}
LABELLED = {
    "AutoModel": lambda: xm.AutoModel(time_limit=None),
    "SemanticMatching": xm.SemanticMatching,
    "MDLL": xm.MDLL,
}
#: These learn from items with one view, but not from unlabelled pairs.
RIVALS = {name: getattr(xm.baselines, name) for name in ("MLCCA", "LCFS", "LGCFL")}
UNLABELLED = {
    "AutoModel": lambda: xm.AutoModel(time_limit=None, goal="topics"),
    "CCA": xm.baselines.CCA,
}
N_PAIRS = 60
COLOURS = {"AutoModel": "#0072b2", "SemanticMatching": "#d55e00", "MDLL": "#009e73"}


@cache
def split(name):
    if name != "corel5k":
        return real_split(name)
    arrays = np.load(data_folder() / "corel5k" / "siglip.npz")
    views = xm.Views({key: arrays[key].astype(np.float32) for key in ("image", "tags")})
    train = arrays["part"] == "train"
    return [part for rows in (train, ~train) for part in (views[rows], arrays["label"][rows])]


def some_labels(labels, share, seed):
    """The labels, less those of all but a random share of the rows."""
    kept = np.random.default_rng(seed).permutation(len(labels)) < round(share * len(labels))
    return labels * kept[:, None] if labels.ndim > 1 else np.where(kept, labels, None).tolist()


def one_view_each(views, seed):
    """The views with all but `N_PAIRS` rows cut to one view, and which rows are still pairs."""
    order = np.random.default_rng(seed).permutation(len(views))
    masks = [(order < N_PAIRS) | (order % 2 == side) for side in (0, 1)]
    parts = [xm.Partial(view[mask], mask) for view, mask in zip(views.arrays, masks, strict=True)]
    return xm.Views(dict(zip(views.names, parts, strict=True))), order < N_PAIRS


class Results:
    """Test MAP by case. A file keeps them, so that a run can be taken up again."""

    def __init__(self, path, n_threads):
        self.path, self.n_threads = path, n_threads
        self.known = json.loads(path.read_text("utf-8")) if path and path.exists() else {}

    def score(self, name, case, model, views, labels):
        if (key := " / ".join(map(str, (name, *case)))) not in self.known:
            model = model().set_params(n_threads=self.n_threads)
            self.known[key] = model.fit(views, labels).score(*split(name)[2:])
            print(f"{key}: {self.known[key]:.3f}", flush=True)
            if self.path:
                self.path.write_text(json.dumps(self.known, indent=0), "utf-8")
        return self.known[key]

    def unlabelled(self, name, model):
        return self.score(name, (model, 0), UNLABELLED[model], split(name)[0], None)

    def by_share(self, name, model, share):
        views, labels = split(name)[:2]
        seeds = range(SETS[name] if share < 1 else 1)
        draws = [some_labels(labels, share, seed) for seed in seeds]
        cases = [(model, share, seed) for seed in seeds]
        both = zip(cases, draws, strict=True)
        return [self.score(name, case, LABELLED[model], views, y) for case, y in both]

    def with_gaps(self, name, model, *, pairs_only):
        views, labels = split(name)[:2]
        found = []
        for seed in range(SETS[name]):
            gapped, pairs = one_view_each(views, seed)
            given = (views[pairs], labels[pairs]) if pairs_only else (gapped, labels)
            case = model, "pairs only" if pairs_only else "one view", seed
            found.append(self.score(name, case, (LABELLED | RIVALS)[model], *given))
        return found


def spread(values):
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if values[1:] else "")


def shares_table(results):
    rows = [
        [
            name,
            *(f"{results.unlabelled(name, model):.3f}" for model in ("CCA", "AutoModel")),
            *(
                spread(results.by_share(name, "AutoModel", share))
                for share in FEWER_SHARES.get(name, SHARES)
            ),
        ]
        for name in SETS
    ]
    header = ["Data", "CCA", "No labels", *(f"{share:.0%}" for share in SHARES)]
    return pages.table([row + [""] * (len(header) - len(row)) for row in rows], header)


def gaps_table(results):
    name = next(iter(SETS))
    rows = [
        [
            f"`{model}`",
            *(spread(results.with_gaps(name, model, pairs_only=p)) for p in (True, False)),
        ]
        for model in LABELLED | RIVALS
    ]
    return pages.table(rows, ["", f"The {N_PAIRS} pairs alone", "With the one-view items"])


def plot(results, path):
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    names = [name for name in SETS if name not in FEWER_SHARES]
    for ax, name in zip(figure.subplots(1, len(names)), names, strict=True):
        for model, colour in COLOURS.items():
            found = [results.by_share(name, model, share) for share in SHARES]
            ax.plot(SHARES, [np.mean(each) for each in found], "o-", color=colour, label=model)
            ends = [[end(each) for each in found] for end in (min, max)]
            ax.fill_between(SHARES, *ends, color=colour, alpha=0.12, linewidth=0)
        for model, colour in (("AutoModel", COLOURS["AutoModel"]), ("CCA", "#767676")):
            level = results.unlabelled(name, model)
            ax.axhline(
                level, color=colour, linestyle="--", linewidth=1, label=f"{model}, no labels"
            )
        ax.set(title=name, xscale="log")
        ax.set_xticks(SHARES, [f"{share:.0%}" for share in SHARES])
        ax.minorticks_off()
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Share of the training pairs that have labels")
    figure.supylabel("Test MAP")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, help="A JSON file that keeps what was measured.")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    results = Results(options.results, options.threads)
    pages.fill("measurements/accuracy.md", "one-view", gaps_table(results))
    pages.fill("measurements/accuracy.md", "few-labels", shares_table(results))
    plot(results, pages.DOCS / "images" / "few-labels.png")


if __name__ == "__main__":
    main()
