"""Rankings of Dask arrays: a worker prepares the gallery, and each query partition meets it."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from xmodal._core.cluster import constant, partitions
from xmodal._core.rows import Rows
from xmodal._core.work import SERIAL
from xmodal._retrieval.gallery import TILE_QUERIES, Gallery
from xmodal._retrieval.measures import Measure
from xmodal._retrieval.ranking import Ranking, join, measure_rows


def measure_shards(ranking: Ranking, measures: Sequence[Measure]) -> list[np.ndarray]:
    """`Ranking.measure` under the user's scheduler. Only each query's values come back."""
    parts = [local for _, local in _shards(ranking.gallery)]
    labels = constant(ranking.gallery_labels)
    gallery = dask.delayed(Gallery)(parts, labels, ranking.metric, ranking.dtype)
    rest = gallery, ranking.leave_out, constant(measures), constant(SERIAL)
    tasks = [
        dask.delayed(measure_rows)(local, constant(ranking.query_labels[rows]), *rest)
        for rows, local in _shards(ranking.queries)
    ]
    return join(dask.compute(*tasks))


def _shards(rows: Rows) -> list[tuple[slice, Any]]:
    if not rows.distributed:
        array = da.from_array(rows.data, (2 * TILE_QUERIES, -1), name=False, asarray=False)
        rows = Rows(array, rows.what)
    return [(bounds, local) for bounds, (local,) in partitions([rows])]
