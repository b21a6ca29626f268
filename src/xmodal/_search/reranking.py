"""Scoring again, with real-valued queries, the items that a search by codes found."""

import numpy as np

from xmodal._core.matrices import unit_rows
from xmodal._core.rows import Rows, block_rows, dense
from xmodal._core.threads import split
from xmodal._core.work import Work
from xmodal._search.exact import in_order


def rerank(
    queries: Rows, gallery: Rows, places: np.ndarray, k: int, metric: str, work: Work
) -> tuple[np.ndarray, np.ndarray]:
    """The k lowest costs among each query's `places`, and theirs. Only those rows are read."""
    costs = np.empty(places.shape, np.result_type(queries.dtype, gallery.dtype))

    def read(rows: Rows, which: slice | np.ndarray) -> np.ndarray:
        block = dense(rows[which])
        return unit_rows(block) if metric == "cosine" else block.astype(np.float64)

    def score(block: slice) -> None:
        distinct, where = np.unique(places[block], return_inverse=True)
        items = read(gallery, distinct)[where.reshape(places[block].shape)]
        asked = read(queries, block)[:, None]
        if metric == "euclidean":
            costs[block] = np.linalg.norm(items - asked, axis=2)
        else:
            costs[block] = -(items * asked).sum(axis=2)

    work.map(score, split(len(queries), block_rows(8 * places.shape[1] * gallery.shape[1])))
    return in_order(costs, places, k)
