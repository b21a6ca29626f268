"""One small fitted object of every kind that can be saved, on generated data."""

from functools import cache

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xmodal as xm
from tests.samples import paired
from xmodal._storage.classes import OWN, SCIKIT_LEARN, stored_class

_views, LABELS = paired(48, (6, 5), 3, multilabel=True)
VIEWS = xm.Views(image=np.abs(_views["image"]), text=_views["text"])
METRICS = ("cosine", "dot", "euclidean", "hamming")


def small(name):
    estimator = stored_class(name)()
    wanted = {
        "n_components": 3,
        "n_quantiles": 8,
        "random_state": 0,
        "n_threads": 1,
        "time_limit": 0.5,
    }
    return estimator.set_params(**{k: v for k, v in wanted.items() if k in estimator.get_params()})


def behind(name):
    """CCA behind a transformer."""
    step = make_pipeline(StandardScaler(), small("PCA")) if name == "Pipeline" else small(name)
    if name == "Binarizer":
        step.set_params(threshold=1.5)
    return xm.ViewPipeline({"image": step}, xm.baselines.CCA(2))


@cache
def fitted(case):
    name, _, variant = case.partition("-")
    if name == "Index":
        ids = [f"={i}" for i in range(len(VIEWS))] if variant == "cosine" else None
        return xm.Index(gallery(VIEWS, variant), metric=variant, ids=ids)
    if name == "KernelMap":
        return small(name).fit(VIEWS["image"])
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
    return saved.transform(views)


CASES = [
    *sorted(name for name in OWN if name not in ("Index", "ViewPipeline")),
    *(f"Index-{metric}" for metric in METRICS),
    *(f"ViewPipeline-{name}" for name in ("KernelMap", *SCIKIT_LEARN)),
    *("AutoModel-unlabelled", "SemanticMatching-MDLL"),
    *("CCA-partial", "MDLL-partial", "MDLL-published", "MPDL-published"),
]
