"""Saving and loading models and indexes, without pickle."""

import os
from typing import IO, Any

from sklearn.utils.validation import check_is_fitted

from xmodal._core.files import PathLike, read_archive, write_archive
from xmodal._registry import CLASSES
from xmodal._storage.classes import stored_name
from xmodal._storage.consistency import check_loaded, trial_widths
from xmodal._storage.objects import ObjectCodec


def save(model: Any, path: PathLike | IO[bytes]) -> None:
    """Write a fitted model or an index to one file.

    The file holds arrays and a JSON manifest. It replaces an existing file only once it is whole. A
    killed process can leave a hidden ``.NAME.*.part`` file, which is safe to delete.

    Parameters
    ----------
    model : model, KernelMap, Index or fitted search
        Of a search such as ``GridSearchCV``, the ``best_estimator_`` is saved. A model between two
        calls of ``partial_fit`` can go on after loading.
    path : str, path or binary file

    Raises
    ------
    TypeError
        If a part of the model cannot be written without code, such as a transformer that calls a
        function of yours. The message names the part.

    Notes
    -----
    A `ViewPipeline` may hold these transformers of scikit-learn: AdditiveChi2Sampler, Binarizer,
    FastICA, GaussianRandomProjection, IncrementalPCA, MaxAbsScaler, MinMaxScaler, Normalizer,
    Nystroem, PCA, QuantileTransformer, RBFSampler, RobustScaler, SparseRandomProjection,
    StandardScaler, TfidfTransformer, TruncatedSVD and VarianceThreshold, and a Pipeline or
    FrozenEstimator of them. Their `memory` and `n_jobs` are not kept.
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("Give the model first and the path second: save(model, path).")
    if stored_name(type(model)) is None and hasattr(model, "refit"):
        check_is_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise ValueError("This search kept no model to save: fit it with refit=True.")
        model = model.best_estimator_
    if stored_name(type(model)) not in CLASSES:
        raise TypeError(
            f"Cannot save a {type(model).__name__}: save takes xmodal's own models, "
            "a KernelMap, an Index, or a fitted search over a model."
        )
    if hasattr(model, "fit"):
        check_is_fitted(model)
    write_archive(path, "model", {"model": model, "widths": trial_widths(model)}, ObjectCodec)


def load(path: PathLike | IO[bytes]) -> Any:
    """Read a model or an index that `save` wrote.

    Nothing in the file is run or imported, whoever made it.

    Raises
    ------
    ValueError
        If the file is not a saved model, has a newer format, or is damaged. That includes a wrong
        checksum or array size, a missing attribute, parts that fail to embed trial rows, and an
        archive that would unpack to more than 20 times its size plus 4 MiB.
    """
    return read_archive(path, "model", ObjectCodec, check_loaded)
