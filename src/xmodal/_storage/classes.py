"""The only classes that a file can hold, under names that never change.

A file's name for a class is a key of the registry or of the table here, so code can move without
breaking old files.
"""

from importlib import import_module

from xmodal._registry import CLASSES

#: Name → module, for the transformers whose `transform` reads public attributes only.
SCIKIT_LEARN = {
    name: f"sklearn.{module}"
    for module, names in {
        "decomposition": ("FastICA", "IncrementalPCA", "PCA", "TruncatedSVD"),
        "feature_extraction.text": ("TfidfTransformer",),
        "feature_selection": ("VarianceThreshold",),
        "frozen": ("FrozenEstimator",),
        "kernel_approximation": ("AdditiveChi2Sampler", "Nystroem", "RBFSampler"),
        "pipeline": ("Pipeline",),
        "preprocessing": (
            *("Binarizer", "MaxAbsScaler", "MinMaxScaler", "Normalizer"),
            *("QuantileTransformer", "RobustScaler", "StandardScaler"),
        ),
        "random_projection": ("GaussianRandomProjection", "SparseRandomProjection"),
    }.items()
    for name in names
}

_MODULES = {name: f"xmodal.{entry.module}" for name, entry in CLASSES.items()} | SCIKIT_LEARN


def stored_class(name: str) -> type:
    """The class of a name in a file."""
    if name not in _MODULES:
        raise ValueError(f"it holds a {name!r}, which this version of xmodal does not know.")
    found: type = getattr(import_module(_MODULES[name]), name)
    return found


def stored_name(cls: type) -> str | None:
    """The name of a class in a file. A subclass has none, since its code would be lost."""
    name = cls.__name__
    return name if name in _MODULES and stored_class(name) is cls else None
