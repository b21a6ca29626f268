"""`compare`: check its arguments, and run every model on every split."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xmodal._comparison.hashing import by_length
from xmodal._comparison.measure import Run, measure, warm_up
from xmodal._comparison.report import Comparison
from xmodal._comparison.result import Result
from xmodal._comparison.splits import Design
from xmodal._comparison.tuning import grid_for
from xmodal._core.contract import Estimator, check_estimator
from xmodal._core.leaks import TrainingRows
from xmodal._core.params import check_choice, check_int
from xmodal._core.threads import resolve_threads
from xmodal._core.work import SERIAL, Work


def compare(
    models: Mapping[str, Estimator] | Sequence[Estimator],
    views: Any,
    y: Any = None,
    *,
    test: Any = None,
    test_labels: Any = None,
    gallery: Any = None,
    gallery_labels: Any = None,
    n_bits: int | Sequence[int] | None = None,
    k: int | None = None,
    n_repeats: int = 5,
    test_size: float = 0.25,
    n_candidates: int = 8,
    grids: Mapping[str, Mapping[str, Iterable[Any]]] | None = None,
    allow_leak: bool = False,
    random_state: Any = 0,
    n_threads: int | None = None,
    verbose: bool | None = None,
) -> Comparison:
    """Tune, fit and score several models on the same splits.

    A model that fails is reported with its error, and the others go on. A fault in the data, such
    as a NaN, is an error before any model runs. Rows that share an item, as in `Views.groups`, stay
    on one side of every split, and count as one item.

    Parameters
    ----------
    models : dict from name to model, or list of models
        They are copied, not changed. Those of a list are named by their class. Any estimator that
        follows the model contract will do.
    views : Views, list or dict
        The features: all the items or, with `test`, the training items.
    y : array, sparse matrix or list of sets, optional
        Their labels. Without labels, an item's only relevant match is its own pair, and supervised
        models fail.
    test, test_labels : optional
        Fixed test items. Repeats then differ only in the models' seeds and the validation split.
    gallery, gallery_labels : optional
        The items that `test` searches. By default, the test items themselves. "train" searches each
        repeat's training items, as hashing papers do, and needs labels.
    n_bits : int or list of int, optional
        Compare binary codes of these lengths, under names such as "CCA, 16 bits". A hashing model
        is set to each length, and any other is put inside `BinaryCodes`.
    k : int, optional
        Also show every model's MAP@k. Binary codes always have it, by default at 50.
    n_repeats : int, default 5
        The number of splits or, with `test`, of seeds.
    test_size : float or int, default 0.25
        Without `test`: the share, or the number, of items drawn for testing in each repeat.
    n_candidates : int, default 8
        How many settings each model may try, on a held-out quarter of the training items (5,000 at
        most). The first is the model as given, so 1 turns tuning off. Each later one changes one
        parameter of the best so far. Parameters that were changed from their defaults stay as they
        are.
    grids : dict from model name to {parameter: values}, optional
        The values to try instead of the built-in ones. ``{}`` leaves a model untuned.
    allow_leak : bool
        Score `test` even if over 5% of its items are among the training items.
    random_state : int, optional
        Decides the splits, and each repeat's seed, which replaces the models' own.
    n_threads : int, optional
        For every model. By default each keeps its own.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Returns
    -------
    Comparison
        It prints as a table, and ``comparison["CCA"].map`` is one model's mean MAP.

    Notes
    -----
    A `ViewPipeline` or `BinaryCodes` is tuned through its model. `AutoModel` runs its own search,
    and counts as one candidate. Tuning uses the labels if there are any, also for unsupervised
    models. Tuning, the order of the table and p all go by MAP.

    Over random splits, p comes from Nadeau and Bengio's corrected resampled t-test, and speaks for
    other samples like this data. On one split, it comes from a paired t-test that adds the variance
    between items to that between seeds, and speaks for other queries and seeds. Both tests are
    two-sided. The best model is known only afterwards, so p has Holm's correction for all the pairs
    of models.

    "fit" is the time of the final fit, without tuning or compilation. "query" is the time to embed
    one query and find its top 10, in a batch of up to 1,000.

    Examples
    --------
    >>> import xmodal as xm
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> views = xm.Views(top=X[:, :32], bottom=X[:, 32:])
    >>> list(xm.compare([xm.baselines.CCA(), xm.MDLL()], views, y, n_candidates=1))
    ['MDLL', 'CCA']
    """
    named, grids = _named(models), grids or {}
    check_int("n_repeats", n_repeats)
    check_int("n_candidates", n_candidates)
    if k is not None:
        check_int("k", k)
    resolve_threads(n_threads)
    if strangers := [name for name in grids if name not in named]:
        raise ValueError(f"grids names {strangers}, but the models are {list(named)}.")
    searched = {name: grid_for(model, grids.get(name)) for name, model in named.items()}
    if n_bits is not None:
        named, searched = by_length(named, searched, n_bits)
    if searches_train := isinstance(gallery, str):
        check_choice("gallery", gallery, ["train"])
        if y is None or gallery_labels is not None:
            raise ValueError('gallery="train" needs y, and no gallery_labels.')
    given = {
        ("views", "y"): (views, y),
        ("test", "test_labels"): (test, test_labels),
        ("gallery", "gallery_labels"): (None if searches_train else gallery, gallery_labels),
    }
    design = replace(Design.read(given, test_size), searches_train=searches_train)

    if design.test is not None and not allow_leak:
        advice = "Split by item, or pass allow_leak=True to score them anyway."
        training = TrainingRows.of(design.data.views, SERIAL)
        training.require_held_out(design.test.views, SERIAL, "the rows of test", advice)
    warm_up(design.data)
    runs: dict[str, list[Run]] = {name: [] for name in named}
    errors: dict[str, str] = {}
    with Work(n_threads, verbose).bar("Comparing", n_repeats * len(named)) as step:
        for split in design.splits(n_repeats, random_state):
            for name, model in named.items():
                try:
                    if name not in errors:
                        run = measure(model, searched[name], split, n_candidates, n_threads, k)
                        runs[name].append(run)
                except Exception as error:
                    errors[name] = " ".join(f"{type(error).__name__}: {error}".split())
                step()
    directions = design.directions
    results = [Result(name, directions, runs[name], errors.get(name)) for name in named]
    return Comparison(results, design, n_repeats, n_candidates, k)


def _named(models: Any) -> dict[str, Estimator]:
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise ValueError("models must be a list of one or more models, or a dict of them by name.")
    for model in models.values() if isinstance(models, Mapping) else models:
        try:
            check_estimator(model, "Each of the models")
        except ValueError as error:
            raise TypeError(f"{error} To search over parameters, use grids=.") from None
    if isinstance(models, Mapping):
        if not all(isinstance(name, str) for name in models):
            raise TypeError(f"The names of models must be strings, not {list(models)}.")
        return dict(models)
    named, seen = {}, Counter[str]()
    for model in models:
        name = type(model).__name__
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = model
    return named
