"""Tables of docs/measurements/accuracy.md: ``python -m bench.accuracy_pairs [TABLE...]``.

Each model learns from a training part, and its mR is measured on the test part.
"""

import argparse
import warnings
from functools import cache

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import xmodal as xm
from bench import pages
from bench.data import captioned, some_photos

FLICKR, UCM, SIGLIP = "flickr8k/dino-minilm", "ucm/siglip", "flickr8k/siglip"
SEEDS, DRAWS = range(3), range(5)


@cache
def parts(name):
    """Flickr8k has SigLIP features for its dev and test parts only."""
    return captioned(name, "dev" if name == SIGLIP else "train", "test")


def mean_recall(model, name):
    return 100 * xm.evaluate(model, parts(name)[1]).mean_recall


def fitted(model, train, seed):
    seeds = {key: seed for key in model.get_params() if key.endswith("random_state")}
    return clone(model).set_params(**seeds).fit(train)


def scores(model, name, n_photos=None):
    """Over seeds on the whole training part, or over draws of so many photos."""
    train = parts(name)[0]
    draws = [some_photos(train, n_photos, seed) for seed in DRAWS] if n_photos else [train] * 3
    return [mean_recall(fitted(model, views, seed), name) for seed, views in enumerate(draws)]


def spread(values, digits=1):
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def untrained(name):
    return f"{mean_recall(xm.ViewPipeline({}, 'passthrough').fit(parts(name)[0]), name):.1f}"


def models():
    cca = xm.baselines.CCA()
    forms = {
        "`CCA()`": cca,
        "`HubCorrected(CCA())`": xm.HubCorrected(cca),
        "`Contrastive()`": xm.Contrastive(),
        "`AutoModel()`": xm.AutoModel(),
    }
    yield ["", "Flickr8k, DINOv2 + MiniLM", "500 of its photos", "UCM, SigLIP", "105 of its photos"]
    yield ["No training", "", "", untrained(UCM), untrained(UCM)]
    for title, model in forms.items():
        cases = (FLICKR, None), (FLICKR, 500), (UCM, None), (UCM, 105)
        yield [title, *(spread(scores(model, *case)) for case in cases)]


def ablation():
    yield ["`Contrastive` with", "Flickr8k", "500 of its photos"]
    changes = [{"max_iter": 0}, {"init": "random"}, {"pace": None}, {"hubs": 0}, {"hidden": 1024}]
    for change in changes:
        title = "".join(f"`{key}={value!r}`" for key, value in change.items())
        model = xm.Contrastive(**change)
        yield [title.replace("'", '"'), *(spread(scores(model, FLICKR, n)) for n in (None, 500))]


def half_wrong(views, seed):
    """The views with half the captions moved to other rows, and which of them are now wrong."""
    order, owner = np.arange(len(views)), views["image"].index
    moved = np.random.default_rng(seed).permutation(order)[: len(order) // 2]
    order[moved] = np.roll(moved, 1)
    return xm.Views(image=views["image"], text=views["text"][order]), owner[order] != owner


def wrong():
    yield ["Training", "mR", "Pairs kept", "AUC of `agreement`"]
    draws = [half_wrong(parts(FLICKR)[0], seed) for seed in SEEDS]
    for title, model, right_only in [
        ("`Contrastive(pace=None)`", xm.Contrastive(pace=None), False),
        ('`Contrastive(pace="loss")`', xm.Contrastive(pace="loss"), False),
        ("`Contrastive()`", xm.Contrastive(), False),
        ("`Contrastive()` on the right half alone", xm.Contrastive(), True),
    ]:
        found = []
        for seed, (views, is_wrong) in enumerate(draws):
            fit = fitted(model, views[~is_wrong] if right_only else views, seed)
            auc = roc_auc_score(is_wrong, -fit.agreement(views))
            found.append([mean_recall(fit, FLICKR), fit.selected_.sum() / len(views), auc])
        recall, kept, auc = np.transpose(found)
        yield [title, spread(recall), f"{kept.mean():.1%}", spread(auc, 4)]
    found = [fitted(xm.AutoModel(), views, seed) for seed, (views, _) in enumerate(draws)]
    yield ["`AutoModel()`", spread([mean_recall(fit, FLICKR) for fit in found]), "", ""]


def aligned():
    sizes = 5, 20, 60, 250, 1000
    yield ["Training photos", *map(str, sizes)]
    yield ["No training", *[untrained(SIGLIP)] * len(sizes)]
    for model in (xm.baselines.CCA(), xm.Contrastive(), xm.AutoModel(None)):
        found = [scores(model, SIGLIP, size) for size in sizes]
        yield [f"`{model}`", *(f"{np.mean(each):.1f} ({min(each):.1f})" for each in found)]


def main():
    tables = {table.__name__: table for table in (models, ablation, wrong, aligned)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().tables or tables:
        header, *rows = (print(*row, sep=" | ", flush=True) or row for row in tables[name]())
        pages.fill("measurements/accuracy.md", name, pages.table(rows, header))


if __name__ == "__main__":
    main()
