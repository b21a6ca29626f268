"""Summarizing two views so that one's eigendecomposition overlaps with reading the other.

MDLL needs no product between views, so they can be read one after another, the widest first. The
first view's eigendecomposition runs on a single thread, while the other threads read the second.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from xmodal._core.labels import Labels
from xmodal._core.rows import BLOCK_ROWS, Rows
from xmodal._core.threads import resolve_threads, single_threaded_blas
from xmodal._core.work import Work
from xmodal._solvers.linalg import Scaling
from xmodal._solvers.summary import Summary, summarize


@dataclass(frozen=True)
class _SharedWork(Work):
    """Work that runs on a thread pool which other tasks use too."""

    pool: Executor = field(kw_only=True)

    def start(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        return self.pool.submit(single_threaded_blas()(function), *args)

    def each(self, function: Callable[..., Any], *args: Any, **options: Any) -> None:
        super().each(lambda item: self.start(function, item).result(), *args, **options)


def summarize_in_turn(
    views: Sequence[Rows], labels: Labels | None, work: Work, standardize: Scaling
) -> Summary:
    """`summarize` for two views, without the covariance between them."""
    plain = all(v.index is None and v.present is None and not v.distributed for v in views)
    if len(views[0]) <= BLOCK_ROWS or not plain:
        return summarize(views, labels, work, cross=False, standardize=standardize)
    order = 1 if views[0].shape[1] >= views[1].shape[1] else -1
    wide, narrow = views[::order]
    first = summarize([wide], labels, work, cross=False, standardize=standardize)
    n_threads = resolve_threads(work.n_threads)
    with ThreadPoolExecutor(n_threads) as pool:
        if n_threads > 1:
            work = _SharedWork(n_threads, work.verbose, pool=pool)
            work.start(lambda: first.views[0].axes)
        second = summarize([narrow], labels, work, cross=False, standardize=standardize)
    both = [*first.views, *second.views][::order]
    for view in both:
        view.coarsen(max(each.noise for each in both))
    return replace(first, views=both, single=first.single or second.single)
