"""Hit rate at k. In a large gallery, a top-k search gives it faster than a full ranking."""

from dataclasses import replace
from typing import Any

import numpy as np

from xmodal._evaluation import measures
from xmodal._evaluation.ranking import Ranking
from xmodal._search.nearest import is_worth_searching, nearest


def hit_chances(ranking: Ranking, k: Any) -> np.ndarray:
    """Each query's chance of a hit in its top k. Only those with a tie at k need a full ranking."""
    measure, cuts = measures.hit(ranking.n_items, k), np.array(k, ndmin=1)
    depth = min(int(cuts.max()), ranking.n_items) + 1
    if not _is_searchable(ranking, depth):
        return ranking.measure(measure)[1]
    queries, gallery = ranking.queries.load(), ranking.gallery.load()
    try:
        scores, places = nearest(queries, gallery, depth, ranking.metric, ranking.work)
    except ValueError:  # a search refuses very long rows, but a ranking rescales them
        return ranking.measure(measure)[1]
    asked, held = ranking.query_labels.matrix(), ranking.gallery_labels.matrix()
    relevant = np.column_stack([asked.multiply(held[at]).sum(axis=1) > 0 for at in places.T])
    chances = np.logical_or.accumulate(relevant, axis=1)[:, cuts - 1].astype(np.float64)
    chances[asked @ held.sum(axis=0) == 0] = np.nan
    if len(tied := np.flatnonzero((scores[:, cuts - 1] == scores[:, cuts]).any(axis=1))):
        some = ranking.queries.take(tied), ranking.query_labels[tied]
        chances[tied] = replace(ranking, queries=some[0], query_labels=some[1]).measure(measure)[1]
    return chances


def _is_searchable(ranking: Ranking, depth: int) -> bool:
    sides = ranking.queries, ranking.gallery
    held = not any(side.sparse or side.distributed for side in sides)
    large = is_worth_searching(len(sides[0]), ranking.n_items, depth)
    return held and large and ranking.metric != "hamming" and not ranking.leave_out
