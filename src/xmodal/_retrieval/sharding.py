"""Rankings of Dask arrays: a worker prepares the gallery, and each query partition meets it."""

from collections.abc import Sequence

import numpy as np

from xmodal._core.cluster import constant, partitions, task
from xmodal._core.work import SERIAL
from xmodal._retrieval.gallery import TILE_QUERIES, Gallery
from xmodal._retrieval.measures import Measure
from xmodal._retrieval.ranking import Ranking, join, measure_rows


def measure_shards(ranking: Ranking, measures: Sequence[Measure]) -> list[np.ndarray]:
    """`Ranking.measure` under the user's scheduler. Only each query's values come back."""
    parts = [local for _, (local,) in partitions([ranking.gallery], 2 * TILE_QUERIES)]
    labels = constant(ranking.gallery_labels)
    gallery = task(Gallery, parts, labels, ranking.metric, ranking.dtype)
    rest = gallery, ranking.leave_out, constant(measures), constant(SERIAL)
    tasks = [
        task(measure_rows, local, constant(ranking.query_labels[rows]), *rest)
        for rows, (local,) in partitions([ranking.queries], 2 * TILE_QUERIES)
    ]
    return join(task(list, tasks).compute())
