"""The state of some rows, and the steps that set it up.

The steps here and in `steps` are pure functions for a `Runner`.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import vq

from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._kernels import pacing
from xmodal._solvers.mpdl.codes import Atoms, code_blocks
from xmodal._solvers.mpdl.features import N_LEADING, Features
from xmodal._solvers.mpdl.graph import Graph, neighbour_graph, no_graph, stack
from xmodal._solvers.mpdl.runner import Source
from xmodal._solvers.mpdl.settings import Settings
from xmodal._solvers.mpdl.space import Space


@dataclass(frozen=True)
class Layout:
    """What the partitions share.

    `n_held` is the number of each view's coordinates that are held, and `centres` those of the
    groups, if k-means found them.
    """

    spaces: list[Space]
    n_held: list[int]
    n_atoms: int
    dtype: np.dtype
    centres: np.ndarray | None
    n_groups: int


@dataclass(frozen=True)
class Partition:
    """Some pairs, with all that is known of them. Codes are views × rows × atoms.

    Attributes
    ----------
    groups, sizes : arrays of shape (n,)
        Each pair's group, and that group's size over all the partitions (B in eq. 4).
    selected : uint8 array of shape (n,)
    trial : array or None
        The codes by which the pairs were last judged.
    scores, correlations : array or None
        Each pair's (e + γf) / g, and Z Dᵀ: kept from `judge` for the `learn` that follows.
    """

    offset: int
    features: list[Features]
    groups: np.ndarray
    sizes: np.ndarray
    graph: Graph
    selected: np.ndarray
    codes: np.ndarray
    trial: np.ndarray | None = None
    scores: np.ndarray | None = None
    correlations: np.ndarray | None = None

    def __sizeof__(self) -> int:
        """Dask moves a task to its input, not the input to the task, if the input is large."""
        return 3 * self.codes.nbytes + sum(f.leading.nbytes for f in self.features)

    def project(self, matrices: list[np.ndarray], work: Work) -> np.ndarray:
        """Z Mᵀ for each view, with M shaped like its dictionary."""
        out = np.empty_like(self.codes)
        for features, matrix, part in zip(self.features, matrices, out, strict=True):
            features.times(matrix.T, part, work)
        return out

    def squares(self) -> np.ndarray:
        """Each pair's squared length, over all the views."""
        return np.sum([features.squares for features in self.features], axis=0)

    def losses(
        self, codes: np.ndarray, correlations: np.ndarray, atoms: Atoms, gamma: float, work: Work
    ) -> np.ndarray:
        """Each pair's e + γf."""
        out = np.empty(len(self.selected))
        given = (codes, correlations, atoms.grams, self.squares(), gamma)
        work.map(lambda rows: pacing.losses(*given, rows.start, rows.stop, out), code_blocks(codes))
        return out

    def chosen(self, codes: np.ndarray, rows: slice) -> np.ndarray:
        """V times the codes of some rows."""
        selected = self.selected[rows]
        return codes if selected.all() else codes * selected[:, None]


def prepare(source: Source, layout: Layout, work: Work) -> tuple[Partition, np.ndarray]:
    """Whiten the rows and put them in groups. Reports the groups' sizes."""
    features = [
        Features(view, space, n_held, layout.dtype, work)
        for view, space, n_held in zip(source.views, layout.spaces, layout.n_held, strict=True)
    ]
    n, n_views = len(source.views[0]), len(features)

    def nearest(rows: slice) -> np.ndarray:
        return vq(np.hstack([f.leading[rows, :N_LEADING] for f in features]), layout.centres)[0]

    groups = np.zeros(n, np.int32) if source.groups is None else source.groups
    if layout.centres is not None:
        groups = np.concatenate(work.map(nearest, split(n, 4096)))
    state = Partition(
        offset=source.offset,
        features=features,
        groups=groups,
        sizes=np.ones(n),
        graph=no_graph(n_views * n, layout.dtype),
        selected=np.zeros(n, np.uint8),
        codes=np.zeros((n_views, n, layout.n_atoms), layout.dtype),
    )
    return state, np.bincount(groups, minlength=layout.n_groups)


def connect(
    state: Partition, sizes: np.ndarray, settings: Settings, work: Work
) -> tuple[Partition, int]:
    """Note the groups' sizes, and link each row to its neighbours in this partition."""
    state = replace(state, sizes=sizes[state.groups].astype(np.float64))
    if settings.beta:
        k, method = settings.n_neighbors, settings.neighbors
        graphs = [neighbour_graph(f.leading, k, method, work) for f in state.features]
        state = replace(state, graph=stack(graphs, state.codes.dtype))
    return state, 0
