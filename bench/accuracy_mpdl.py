"""MPDL, for docs/measurements/accuracy.md: ``python -m bench.accuracy_mpdl [TABLE]``."""

import argparse
from functools import cache

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize
from tabulate import tabulate

import xmodal as xm
from bench.data import data_folder, generated_features, nuswide_labels, real_split

SEEDS, FACE_SEEDS = range(5), range(20)
DIRECTIONS = [(0, 0), (1, 1), (0, 1), (1, 0)]


def mismatched(views, share, seed):
    """The views with that share of the last one's rows moved to other pairs, and their mask."""
    order = np.arange(len(views))
    moved = np.random.default_rng(seed).permutation(order)[: round(share * len(order))]
    order[moved] = np.roll(moved, 1)
    arrays = [*views.arrays[:-1], views.arrays[-1][order]]
    return xm.Views(dict(zip(views.names, arrays, strict=True))), order != np.arange(len(order))


def fitted(model, views, seed):
    return clone(model).set_params(random_state=seed).fit(views)


def wikipedia(model):
    """MAP in the four directions. As in the paper, a query stays in its own view's gallery."""
    train, _, test, labels = real_split("wikipedia")
    reports = [
        xm.evaluate(fitted(model, train, s), test, labels, include_query=True) for s in SEEDS
    ]
    return np.mean([[report[pair].map for pair in DIRECTIONS] for report in reports], axis=0)


def face_splits(seeds, *, unit):
    """88 training and 100 test pairs. With `unit`, each image is centred and has length 1."""
    faces = np.load(data_folder() / "cufs.npz")
    pixels = {name: faces[name].reshape(188, -1) for name in ("sketch", "photo")}
    if unit:
        pixels = {name: normalize(x - x.mean(axis=1, keepdims=True)) for name, x in pixels.items()}
    return [train_test_split(xm.Views(pixels), test_size=100, random_state=s) for s in seeds]


def cufs(model, seeds=FACE_SEEDS, *, unit=False):
    """For each split, the share of test sketches whose nearest photo is their own."""
    splits = zip(seeds, face_splits(seeds, unit=unit), strict=True)
    embedded = (fitted(model, train, seed).transform(test) for seed, (train, test) in splits)
    return np.array([xm.metrics.pair_recall(*pair, k=1) for pair in embedded])


@cache
def digits():
    paths = [data_folder() / "mfeat" / f"mfeat-{name}.csv" for name in ("fac", "zer")]
    tables = [np.loadtxt(path, delimiter=",", skiprows=1) for path in paths]
    return xm.Views([table[:, :-1] for table in tables]), tables[0][:, -1]


def mfeat(model, share, seeds=SEEDS, *, clean_only=False):
    """Scores on 500 clean test pairs, after training on 1,500 of which `share` are mismatched."""
    rows = []
    for seed in seeds:
        train, test, _, labels = train_test_split(*digits(), test_size=500, random_state=seed)
        train, wrong = mismatched(train, share, seed)
        fit = fitted(model, train[~wrong] if clean_only else train, seed)
        a, b = fit.transform(test)
        recall = np.mean([xm.metrics.pair_recall(*pair, k=1) for pair in ((a, b), (b, a))])
        auc = roc_auc_score(wrong, -fit.agreement(train)) if share else np.nan
        rows.append([fit.selected_.sum() / len(train), recall, fit.score(test, labels), auc])
    return dict(zip(("kept", "recall@1", "MAP", "AUC"), np.mean(rows, axis=0), strict=True))


def ablations():
    """The paper's own ablations are in `bench.reproduce_mpdl`."""
    changes = [{"beta": 0}, {"inertia": 0}, {"init": "joint"}, {"encoder": "lasso"}, {"tol": 1e-4}]
    for change in [{}, *changes, {"pace": "agreement", "keep": "auto"}]:
        yield {
            "Model": f"`MPDL({', '.join(f'{k}={v!r}' for k, v in change.items())})`",
            "wikipedia, MAP": wikipedia(xm.MPDL(7, **change))[2:].mean(),
            "CUFS, R@1": cufs(xm.MPDL(50, **change), unit=True).mean(),
        }


def faces():
    def untrained(train, test):
        both = zip(train.arrays, test.arrays, strict=True)
        return xm.metrics.pair_recall(*(x - known.mean(axis=0) for known, x in both), k=1)

    forms = [xm.MPDL(50), xm.MPDL(50, tie=0), xm.MPDL(), None]
    for model in forms:
        row = {"Model": f"`{model}`" if model else "No learning: pixels less their training mean"}
        for name, unit in (("Centred, unit length", True), ("Raw pixels", False)):
            if model:
                rates = cufs(model, unit=unit)
            else:
                rates = np.array([untrained(*pair) for pair in face_splits(FACE_SEEDS, unit=unit)])
            row[name] = f"{rates.mean():.3f} ± {rates.std():.3f}, least {rates.min():.2f}"
        yield row


def mismatches():
    for share in (0, 0.3, 0.6):
        forms = {
            "`pace=None`": {"pace": None},
            '`pace="loss"`, true `keep`': {"keep": 1 - share},
            '`pace="agreement", keep="auto"`': {"pace": "agreement", "keep": "auto"},
        }
        for name, params in forms.items():
            yield {"Mismatched": f"{share:.0%}", "Training": name} | mfeat(
                xm.MPDL(20, **params), share
            )
        if share:
            scores = mfeat(xm.MPDL(20, pace=None), share, clean_only=True)
            yield {"Mismatched": f"{share:.0%}", "Training": "the clean pairs alone"} | scores


def graphs():
    import dask.array as da

    labels = nuswide_labels()[np.random.default_rng(0).permutation(269_648)[:45_000]]
    views = generated_features(labels)
    train = views[:40_000]
    chunked = [da.from_array(view, (5000, -1), asarray=False) for view in train.arrays]
    for name, data, params in [
        ("exact", train, {"neighbors": "exact"}),
        ("approximate", train, {"neighbors": "approximate"}),
        ("exact, in each of 8 Dask partitions", chunked, {}),
        ("none (`beta=0`)", train, {"beta": 0}),
    ]:
        score = xm.MPDL(64, **params).fit(data).score(views[40_000:], labels[40_000:])
        yield {"Graph": name, "Mean MAP": score}


if __name__ == "__main__":
    tables = {table.__name__: table for table in (ablations, faces, mismatches, graphs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=tables)
    chosen = parser.parse_args().table
    for name in [chosen] if chosen else tables:
        digits_shown = ".4f" if name == "graphs" else ".3f"
        print(tabulate(tables[name](), "keys", "github", floatfmt=digits_shown), end="\n\n")
