"""Pictures of what a model has learned."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, Literal

import numpy as np
from scipy.cluster import hierarchy
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from xmodal._core.labels import Labels, encode_labels
from xmodal._core.params import check_choice, check_int
from xmodal._core.text import label_name
from xmodal._core.threads import single_threaded_blas
from xmodal._core.views import Views
from xmodal.plot._style import COLOURS, GREY, MARKERS, axes, holder, legend, literal

_OTHER = "#c8c8c8"


def shared_space(
    model: Any,
    views: Any,
    labels: Any = None,
    *,
    label_names: Mapping[Any, str] | None = None,
    method: Literal["tsne", "pca"] = "tsne",
    max_points: int = 600,
    random_state: int = 0,
    ax: Any = None,
) -> Any:
    """A map of the embeddings, with a shape for each view and a colour for each label.

    In a good space the shapes mix and the colours part. Without labels, views get the colours.

    Parameters
    ----------
    model : fitted model, or a fitted search over one
    views : Views, list or dict
        The items to draw.
    labels : array, sparse matrix or list of sets, optional
        The ten commonest get colours. An item with several takes that of the rarest.
    label_names : dict, optional
        Names for class ids or label columns.
    method : {"tsne", "pca"}
        t-SNE keeps neighbours together; PCA keeps directions, and is instant.
    max_points : int
        Of more items than this allows, over all the views, a random sample is drawn.
    random_state : int
        The seed. One seed gives one result.
    ax : matplotlib axes, optional
        Where to draw. By default, on a new figure.
    """
    check_choice("method", method, ("tsne", "pca"))
    model, views = getattr(model, "best_estimator_", model), Views(views)
    if len(views) < 2:
        raise ValueError("A map needs at least 2 items.")
    count = max(2, check_int("max_points", max_points) // len(views.names))
    rows = np.sort(np.random.default_rng(random_state).permutation(len(views))[:count])
    embeddings = np.vstack([np.asarray(part) for part in model.transform(views[rows])])
    embeddings = normalize(embeddings) if model.metric == "cosine" else embeddings
    points = _flattened(embeddings, method, random_state).reshape(len(views.names), len(rows), 2)

    ax = axes(ax, 6.5, 4.5)
    keys, by_label = [], None
    if labels is not None:
        by_label, named = _colours(encode_labels(labels, len(views), "labels")[rows], label_names)
        keys = [ax.plot([], [], "s", color=colour, label=name)[0] for name, colour in named]
    for name, place, marker, own in zip(model.view_names_, points, cycle(MARKERS), cycle(COLOURS)):
        colours = own if by_label is None else by_label
        ax.scatter(*place.T, c=colours, marker=marker, s=22, alpha=0.8, lw=0.3, edgecolors="white")
        keys += ax.plot([], [], marker, color=own if labels is None else GREY, label=literal(name))
    ax.set(title=f"The shared space ({'t-SNE' if method == 'tsne' else 'PCA'})")
    ax.set_axis_off()
    legend(ax, keys, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def label_similarity(
    model: Any,
    *,
    label_names: Mapping[Any, str] | None = None,
    max_labels: int = 40,
    ax: Any = None,
) -> Any:
    """Which labels MDLL found alike: the cosines between the rows of its `label_projection_`.

    Similar labels are put side by side.

    Parameters
    ----------
    model : MDLL, or a pipeline, search or AutoModel that holds one
    label_names : dict, optional
        Names for class ids or label columns.
    max_labels : int
        Of more labels, those with the longest rows are shown.
    ax : matplotlib axes, optional
        Where to draw. By default, on a new figure.
    """
    mdll = holder(model, "label_projection_")
    if mdll is None:
        raise ValueError(f"This needs a fitted MDLL, and this {type(model).__name__} has none.")
    lengths = np.linalg.norm(mdll.label_projection_, axis=1)
    shown = np.argsort(-lengths, kind="stable")[: check_int("max_labels", max_labels, 2)]
    units = normalize(mdll.label_projection_[shown])
    order = np.arange(len(units))
    if len(units) > 2:
        order = hierarchy.leaves_list(hierarchy.linkage(units, "average", optimal_ordering=True))
    cosines = np.ma.masked_array(units[order] @ units[order].T, np.eye(len(units), dtype=bool))
    names = [literal(label_name(c, label_names), 20) for c in mdll.classes_[shown[order]].tolist()]

    side = max(4.5, 2 + 0.17 * len(names))
    ax = axes(ax, side + 1, side)
    image = ax.imshow(cosines, cmap="RdBu_r", vmin=-1, vmax=1)
    size = "small" if len(names) <= 20 else "x-small"
    ax.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), names)
    ax.tick_params(length=0, labelsize=size)
    ax.spines[:].set_visible(False)
    some = f" ({len(names)} of {len(lengths):,})" if len(names) < len(lengths) else ""
    ax.set(title=f"Learned label similarity{some}", facecolor=_OTHER)
    ax.figure.colorbar(image, ax=ax, label="Cosine", shrink=0.8).outline.set_visible(False)
    return ax


def _flattened(embeddings: np.ndarray, method: str, seed: int) -> np.ndarray:
    padded = np.pad(embeddings, ((0, 0), (0, max(0, 2 - embeddings.shape[1]))))
    if not np.ptp(padded, axis=0).any():
        return np.zeros((len(padded), 2))
    if method == "pca":
        return np.asarray(PCA(2, random_state=seed).fit_transform(padded))
    tsne = TSNE(perplexity=min(30, (len(padded) - 1) / 3), max_iter=500, random_state=seed)
    # OpenMP's threads would change the result, and hang after a fork.
    with single_threaded_blas(), threadpool_limits(1, "openmp"):
        return np.asarray(tsne.fit_transform(padded))


def _colours(labels: Labels, names: Any) -> tuple[list[str], list[tuple[str, str]]]:
    """Each item's colour, and the name and colour of each label that is used."""
    members = labels.matrix()
    colours = np.full(len(labels), _OTHER)
    common = np.argsort(-members.sum(axis=0), kind="stable")[: len(COLOURS)]
    palette = dict(zip(np.sort(common), COLOURS, strict=False))
    for column in common:
        colours[members[:, [column]].toarray()[:, 0]] = palette[column]
    called = labels.names.tolist()
    named = [(literal(label_name(called[c], names), 20), colour) for c, colour in palette.items()]
    return colours.tolist(), [key for key in [*named, ("other", _OTHER)] if key[1] in colours]
