"""Float64 sums over two rows, in vector lanes, in an order that is written down.

A loop that LLVM may reorder is summed differently on each processor, and may be so in each kernel
that calls it. Equal rows would then get unequal scores.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from xmodal._search.kernels.jit import intrinsic

#: Lane i adds every eighth term from the i-th. Then the lanes are folded in halves, and the terms
#: beyond the last whole eight are added one by one.
LANES = 8

Terms = Callable[[Any, Any, Any], list[Any]]


def _row_start(context: Any, builder: Any, kind: Any, matrix: Any, row: Any) -> tuple[Any, Any]:
    """A pointer to a row of a C-ordered matrix, and its length."""
    array = context.make_array(kind)(context, builder, matrix)
    width = builder.extract_value(array.shape, 1)
    return builder.gep(array.data, [builder.mul(row, width)]), width


def _load(builder: Any, row: Any, at: Any, lanes: int) -> Any:
    pointer, doubles = builder.gep(row, [at]), ir.VectorType(ir.DoubleType(), lanes)
    stored = ir.VectorType(row.type.pointee, lanes)
    values = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1)
    return values if stored == doubles else builder.fpext(values, doubles)


def _folded(builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        picks = ir.VectorType(ir.IntType(32), half)
        low, high = (
            builder.shuffle_vector(vector, vector, picks(list(range(start, start + half))))
            for start in (0, half)
        )
        vector = builder.fadd(low, high)
    return vector


def _added(builder: Any, terms: Terms, rows: tuple[Any, Any], span: Any, sums: list[Any]) -> Any:
    """The vectors `sums`, and the terms of a span of the rows, as many at once as they hold."""
    lanes, (start, stop) = sums[0].type.count, span
    slots = [cgutils.alloca_once_value(builder, vector) for vector in sums]
    with cgutils.for_range_slice(builder, start, stop, stop.type(lanes)) as (at, _):
        found = terms(builder, *(_load(builder, row, at, lanes) for row in rows))
        for slot, term in zip(slots, found, strict=True):
            builder.store(builder.fadd(builder.load(slot), term), slot)
    return [builder.load(slot) for slot in slots]


def _sums_of(terms: Terms, count: int) -> Any:
    """An intrinsic that gives `count` sums over ``queries[q]`` and ``gallery[j]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        query, width = _row_start(context, builder, signature.args[0], *args[:2])
        item, _ = _row_start(context, builder, signature.args[2], *args[2:])
        whole = builder.and_(width, width.type(-LANES))
        sums = [ir.VectorType(ir.DoubleType(), LANES)([0.0] * LANES)] * count
        sums = _added(builder, terms, (query, item), (width.type(0), whole), sums)
        sums = [_folded(builder, vector) for vector in sums]
        sums = _added(builder, terms, (query, item), (whole, width), sums)
        totals = [builder.extract_element(vector, ir.IntType(32)(0)) for vector in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    def typed(_: Any, queries: Any, q: Any, gallery: Any, j: Any) -> Any:
        if not queries.layout == gallery.layout == "C":
            return None
        result = types.UniTuple(types.float64, count)
        return result(queries, types.int64, gallery, types.int64), generate

    return intrinsic(typed)


def _squared_difference(builder: Any, query: Any, item: Any) -> list[Any]:
    difference = builder.fsub(query, item)
    return [builder.fmul(difference, difference)]


def _products(builder: Any, query: Any, item: Any) -> list[Any]:
    return [builder.fmul(query, item), builder.fmul(item, item), builder.fmul(query, query)]


#: The squared distance between the rows, alone in a tuple.
squared_distance = _sums_of(_squared_difference, 1)
#: The product of the rows, the item's squared length, and the query's.
inner_products = _sums_of(_products, 3)
