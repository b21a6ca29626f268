"""Rankings of Dask arrays: the gallery is prepared on a worker, and each query partition meets it."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from xmodal._core.cluster import constant, partitions
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._retrieval.measures import Measure
from xmodal._retrieval.ranking import BLOCK_QUERIES, Ranking, measure_rows, prepare


def measure_shards(ranking: Ranking, measures: Sequence[Measure]) -> list[np.ndarray]:
    """`Ranking.measure` under the user's scheduler. Only each query's values come back."""
    parts = [local for _, local in _shards(ranking.gallery)]
    shared = dask.delayed(prepare)(parts, *map(constant, ranking.setting))
    sets, wanted = ranking.query_labels.index, constant(measures)
    tasks = [
        dask.delayed(_measure)(local, constant(sets[rows]), shared, ranking.leave_out, wanted)
        for rows, local in _shards(ranking.queries)
    ]
    return [np.concatenate(column) for column in zip(*dask.compute(*tasks), strict=True)]


def _shards(rows: Rows) -> list[tuple[slice, Any]]:
    if not rows.distributed:
        array = da.from_array(rows.data, (4 * BLOCK_QUERIES, -1), name=False, asarray=False)
        rows = Rows(array, rows.what)
    return [(bounds, local) for bounds, (local,) in partitions([rows])]


def _measure(
    queries: Rows, sets: np.ndarray, shared: Any, leave_out: bool, measures: Sequence[Measure]
) -> list[np.ndarray]:
    gallery, relevance = shared
    return measure_rows(queries, sets, gallery, relevance, leave_out, measures, SERIAL)
