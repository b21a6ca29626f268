"""The four ways to compare embeddings, and what search and evaluation both do to rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from xmodal._core.memory import require_memory
from xmodal._core.rows import Rows, dense

#: The centre of a gallery is taken from about this many of its rows.
CENTRE_ROWS = 255


def check_gallery(gallery: Rows) -> None:
    """Refuse a gallery with no rows."""
    if not len(gallery):
        raise ValueError(f"{gallery.what} is empty: there is nothing to search.")


def check_width(rows: Rows, width: int) -> None:
    """Refuse rows that are not as wide as the gallery's."""
    if rows.shape[1] != width:
        cause = (
            "It looks transposed: rows must be samples."
            if rows.shape[0] == width
            else "Embed both with the same model's transform."
        )
        raise ValueError(
            f"{rows.what} has shape {rows.shape}, but the gallery has {width} columns. {cause}"
        )


def read_rows(parts: Sequence[Rows], dtype: np.dtype, copies: int) -> np.ndarray:
    """The rows of all the parts as one new dense array, if there is room for so many copies."""
    shape = sum(map(len, parts)), parts[0].shape[1]
    require_memory(
        copies * shape[0] * shape[1] * dtype.itemsize, f"Holding {shape[0]:,} embeddings"
    )
    out, start = np.empty(shape, dtype), 0
    for part in parts:
        for block in part.blocks():
            out[start + block.start : start + block.stop] = dense(part[block])
        start += len(part)
    return out


def pack_bits(rows: Rows) -> np.ndarray:
    """Codes of ±1, or of 0 and 1, as rows of 64-bit words."""
    return np.concatenate([np.zeros((0, -(-rows.shape[1] // 64)), np.uint64), *packed_blocks(rows)])


def packed_blocks(rows: Rows) -> Iterator[np.ndarray]:
    """`pack_bits`, block by block."""
    off = None
    for block in rows.blocks():
        values = dense(rows[block])
        on = values == 1
        if off is None and not on.all():
            off = 0 if values.flat[on.argmin()] == 0 else -1
        if not (valid := on if off is None else on | (values == off)).all():
            row, column = divmod(int(valid.argmin()), values.shape[1])
            raise ValueError(
                f"{rows.what} has {values[row, column]:g} at row "
                f"{rows.offset + block.start + row}, column {column}, but Hamming codes are all ±1 "
                "or all 0 and 1, one column a bit. Make them with BinaryCodes, or from packed "
                "bytes with np.unpackbits(X, axis=1)."
            )
        bits = np.packbits(on, axis=1)
        packed = np.zeros((len(bits), -(-rows.shape[1] // 64) * 8), np.uint8)
        packed[:, : bits.shape[1]] = bits
        yield packed.view(np.uint64)


def centre_of(gallery: np.ndarray) -> np.ndarray:
    """Column medians that are values of the data, so that whole numbers stay whole around them."""
    sample = gallery[:: -(-len(gallery) // CENTRE_ROWS)]
    return np.sort(sample, axis=0)[len(sample) // 2]
