"""One small fitted object of every kind that can be saved, on generated data."""

from contextlib import chdir
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from click.testing import CliRunner
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xmodal as xm
from tests.samples import paired
from xmodal._cli import main
from xmodal._registry import CLASSES
from xmodal._storage.classes import SCIKIT_LEARN, stored_class

_views, LABELS = paired(48, (6, 5), 3, multilabel=True)
VIEWS = xm.Views(image=np.abs(_views["image"]), text=_views["text"])
METRICS = ("cosine", "dot", "euclidean", "hamming")
MAPS = {
    **{kernel: {"kernel": kernel} for kernel in ("chi2", "hellinger", "rbf", "linear")},
    **{
        scaling: {"kernel": "rbf", "scaling": scaling}
        for scaling in ("standard", "soft", "unit", "pearson", "tfidf")
    },
}


def small(name):
    estimator = stored_class(name)()
    wanted = {
        "n_components": 3,
        "n_hidden": 4,
        "n_quantiles": 8,
        "random_state": 0,
        "n_threads": 1,
        "time_limit": 0.5,
    }
    return estimator.set_params(**{k: v for k, v in wanted.items() if k in estimator.get_params()})


def behind(name):
    """CCA behind a transformer."""
    if name == "Pipeline":
        step = make_pipeline(StandardScaler(), small("PCA"))
    elif name == "FrozenEstimator":
        step = FrozenEstimator(small("PCA").fit(VIEWS["image"][:20]))
    else:
        step = small(name)
    if name == "Binarizer":
        step.set_params(threshold=1.5)
    return xm.ViewPipeline({"image": step}, xm.baselines.CCA(2))


def from_the_command_line():
    with TemporaryDirectory() as folder, chdir(folder):
        np.savez("data.npz", image=VIEWS["image"], text=VIEWS["text"], labels=LABELS)
        arguments = "fit data.npz --views image,text --split 0.25 --model mdll -o model"
        CliRunner().invoke(main, arguments, catch_exceptions=False)
        return xm.load("model")


def with_named_columns():
    frames = {name: pd.DataFrame(VIEWS[name]).add_prefix(f"{name} é") for name in ("image", "text")}
    labels = [{"abc"[i] for i in np.flatnonzero(row)} for row in LABELS]
    return xm.ViewPipeline({"image": small("KernelMap")}, small("MDLL")).fit(frames, labels)


def with_sparse_landmarks():
    rare = sparse.csr_array(VIEWS["image"] * (VIEWS["image"] > np.quantile(VIEWS["image"], 0.91)))
    model = small("KernelMap").set_params(n_components=12).fit(rare)
    assert sparse.issparse(model._landmarks_)
    return model


def with_a_note():
    model = small("CFA").fit(VIEWS)
    model.note_ = {"trained on": "generated data", "sizes": np.arange(3)}
    return model


def solved_between_batches():
    model = small("CCA").partial_fit(VIEWS[:30])
    model.transform(VIEWS)
    return model


def approximate():
    items = np.random.default_rng(0).standard_normal((170, 5)).astype(np.float32)
    return xm.Index(items, approximate=True, n_probes=4)


def with_a_hidden_layer():
    model = small("Contrastive").set_params(hidden=4, hubs=0.5, bank_size=16, init="random")
    assert model.fit(VIEWS, LABELS).n_iter_
    return model


def of_one_width(views):
    return xm.Views(image=views["image"][:, :5], text=views["text"])


SPECIAL = {
    "Adapter": lambda: xm.Adapter(n_components=4).fit(of_one_width(VIEWS)),
    "BinaryCodes": lambda: xm.BinaryCodes(small("CCA"), 5).fit(VIEWS),
    "BinaryCodes-labelled": lambda: xm.BinaryCodes(
        small("SemanticMatching"), 5, gallery="labelled"
    ).fit(VIEWS, LABELS),
    "Contrastive-hidden": with_a_hidden_layer,
    "HubCorrected": lambda: xm.HubCorrected(small("CCA"), bank_size=16).fit(VIEWS),
    "MDLL-command": from_the_command_line,
    "ViewPipeline-columns": with_named_columns,
    "ViewPipeline-passthrough": lambda: xm.ViewPipeline(
        dict.fromkeys(VIEWS.names, small("KernelMap")), "passthrough"
    ).fit(VIEWS),
    "KernelMap-sparse": with_sparse_landmarks,
    "CFA-note": with_a_note,
    "MPDL-updated": lambda: small("MPDL").fit(VIEWS[:44]).update(VIEWS),
    "CCA-solved": solved_between_batches,
    "Index-approximate": approximate,
}


@cache
def fitted(case):
    if case in SPECIAL:
        return SPECIAL[case]()
    name, _, variant = case.partition("-")
    if name == "Index":
        ids = [f"={i}" for i in range(len(VIEWS))] if variant == "cosine" else None
        return xm.Index(gallery(VIEWS, variant), metric=variant, ids=ids)
    if name == "KernelMap":
        return small(name).set_params(**MAPS.get(variant, {})).fit(VIEWS["image"])
    if variant == "partial":
        return small(name).partial_fit(VIEWS[:30], LABELS[:30])
    if variant == "published":
        return stored_class(name).as_published(n_components=3).fit(VIEWS, LABELS)
    if case == "SemanticMatching-MDLL":
        return xm.SemanticMatching(small("MDLL")).fit(VIEWS, LABELS)
    if case == "AutoModel-unlabelled":
        return small(name).fit(VIEWS)
    return (behind(variant) if name == "ViewPipeline" else small(name)).fit(VIEWS, LABELS)


def gallery(views, metric):
    return np.sign(views["text"]) if metric == "hamming" else views["text"]


def outputs(saved, views):
    """What an object gives for some rows: embeddings, features or search results."""
    if isinstance(saved, xm.Index):
        return list(saved.search(gallery(views, saved.metric), k=4))
    if isinstance(saved, xm.KernelMap):
        return [saved.transform(views["image"])]
    return saved.transform(of_one_width(views) if isinstance(saved, xm.Adapter) else views)


CASES = [
    *sorted(name for name in CLASSES if name not in ("Index", "ViewPipeline", *SPECIAL)),
    *(f"Index-{metric}" for metric in METRICS),
    *(f"ViewPipeline-{name}" for name in ("KernelMap", *SCIKIT_LEARN)),
    *("AutoModel-unlabelled", "SemanticMatching-MDLL"),
    *("CCA-partial", "MDLL-partial", "MDLL-published", "MPDL-published"),
    *(f"KernelMap-{name}" for name in MAPS),
    *SPECIAL,
]
