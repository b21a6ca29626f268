"""Exact top-k search of packed codes."""

import numpy as np

from xmodal._core.threads import resolve_threads, split
from xmodal._core.work import Work

#: The maximum number of queries in one task, and the most results. Fewer queries than `FEW` don't
#: repay the transposing of the gallery.
TASK_QUERIES, TASK_RESULTS, FEW = 1024, 1 << 21, 10
#: One task compares about this many words, so Ctrl-C is soon noticed. Threads share no less than
#: the smaller number.
MOST_WORK, LEAST_WORK = 1 << 32, 1 << 20


def top_k(
    queries: np.ndarray, gallery: np.ndarray, k: int, work: Work, allowed: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's k least distances, and the rows that have them. Codes are rows of uint64.

    With a mask, only the `allowed` rows are searched. There must be k of them.
    """
    from xmodal._search.kernels.hamming import PLACE_BITS

    if allowed is not None:
        distances, places = top_k(queries, gallery[allowed], k, work)
        return distances, np.flatnonzero(allowed)[places]
    blocks = split(len(queries), max(min(TASK_QUERIES, TASK_RESULTS // k), 1))
    shares = min(resolve_threads(work.n_threads), len(queries) * gallery.size // LEAST_WORK)
    n_spans = max(-(-shares // max(len(blocks), 1)), 1)
    n_spans *= min(len(queries), TASK_QUERIES) * gallery.size // (MOST_WORK * n_spans) + 1
    spans = split(len(gallery), max(-(-len(gallery) // n_spans), k))
    keys = np.full((len(queries), k), np.iinfo(np.int64).max)

    def run(task: tuple[slice, slice]) -> tuple[slice, np.ndarray]:
        block, span = task
        return block, _nearest(queries[block], gallery[span], k) + span.start

    def merge(result: tuple[slice, np.ndarray]) -> None:
        block, found = result
        keys[block] = np.sort(np.hstack([keys[block], found]), axis=1)[:, :k]

    work.each(run, [(block, span) for block in blocks for span in spans], merge, "Searching")
    return (keys >> PLACE_BITS).astype(np.int32), keys & ((1 << PLACE_BITS) - 1)


def _nearest(queries: np.ndarray, gallery: np.ndarray, k: int) -> np.ndarray:
    """The heaps of `kernels.hamming`. Places that stay empty are farther than any item."""
    from xmodal._search.kernels import hamming as kernels

    n_bits = 64 * gallery.shape[1]
    heaps = np.full((len(queries), k), n_bits + 1 << kernels.PLACE_BITS)
    if len(queries) < FEW or gallery.shape[1] > kernels.MAX_SLICED_WORDS:
        kernels.scan(queries, gallery, heaps)
        return heaps
    bits = np.unpackbits(queries.astype("<u8").view(np.uint8), axis=1, bitorder="little")
    ones = np.sort(np.where(bits, np.arange(n_bits, dtype=np.uint16), n_bits + 63), axis=1)
    room = np.zeros(kernels.LANES * (n_bits + 65), np.uint64)
    kernels.scan_planes(queries, ones, bits.sum(axis=1, dtype=np.int64), gallery, room, heaps)
    return heaps
