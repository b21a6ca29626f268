"""How kernels are compiled, and the two operations that Numba has no words for."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

#: How many values `count_below` compares at once.
WINDOW = 8


def kernel(function: Callable[..., Any] | None = None, *, reorder_sums: bool = False) -> Any:
    """Compile on the first call, without the GIL. Sums vectorise only if they may be reordered."""
    if function is None:
        return partial(kernel, reorder_sums=reorder_sums)
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if reorder_sums:
        options["fastmath"] = {"reassoc", "nsz"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache is writable
        return njit(**options)(function)


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """The number of bits set in an integer."""
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def count_below(_: Any, array: Any, start: Any, value: Any) -> Any:
    """``(array[start : start + WINDOW] < value).sum()``, as one vector comparison."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(args[2].type, WINDOW)
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())
        copies = vector(ir.Undefined)
        for lane in range(WINDOW):
            copies = builder.insert_element(copies, args[2], ir.IntType(32)(lane))
        below = builder.fcmp_ordered("<", builder.load(address, align=1), copies)
        bits = builder.zext(builder.bitcast(below, ir.IntType(WINDOW)), ir.IntType(64))
        return builder.ctpop(bits)

    return types.uint64(array, types.uint64, array.dtype), generate
