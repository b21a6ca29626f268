"""How kernels are compiled, and the vector operations that Numba has no words for.

LLVM turns these into whatever instructions the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types

from xmodal._retrieval.kernels import WINDOW

#: How many values `mask_below` tests.
STRIDE = 32

# Callers leave out an intrinsic's first parameter, which type checkers don't know.
intrinsic: Any = extending.intrinsic


def kernel(*liberties: str) -> Callable[[Callable[..., Any]], Any]:
    """Compile on the first call, without the GIL, with some of LLVM's fast-math flags.

    Kernels allocate nothing, and compile faster without Numba's reference counting.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(liberties)}
    options |= {"no_cfunc_wrapper": True, "_nrt": False}

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # no folder for the cache is writable
            return njit(**options)(function)

    return compiled


def _window(
    context: Any, builder: Any, kind: Any, array: Any, start: Any, width: int = WINDOW
) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), width)
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _repeated(builder: Any, value: Any, vector: Any) -> Any:
    copies = vector(ir.Undefined)
    for lane in range(vector.count):
        copies = builder.insert_element(copies, value, ir.IntType(32)(lane))
    return copies


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """The number of bits set in an integer."""
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def copy_window(_: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """``target.flat[at : at + WINDOW] = source.flat[start : start + WINDOW]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(_window(context, builder, source, *args[:2]), align=1)
        builder.store(values, _window(context, builder, target, *args[2:]), align=1)
        return context.get_dummy_value()

    return types.none(source, types.int64, target, types.int64), generate


@intrinsic
def compare_window(_: Any, array: Any, start: Any, value: Any) -> Any:
    """How many of the window at `start` are below `value`, and whether one equals it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        window = builder.load(_window(context, builder, array, *args[:2]), align=1)
        copies = _repeated(builder, args[2], window.type)
        below, equal = (
            builder.bitcast(builder.fcmp_ordered(test, window, copies), ir.IntType(WINDOW))
            for test in ("<", "==")
        )
        count = builder.ctpop(builder.zext(below, ir.IntType(64)))
        tied = builder.icmp_unsigned("!=", equal, equal.type(0))
        return context.make_tuple(builder, signature.return_type, [count, tied])

    return types.Tuple([types.int64, types.boolean])(array, types.int64, array.dtype), generate


@intrinsic
def mask_below(_: Any, row: Any, scales: Any, offsets: Any, start: Any, limit: Any) -> Any:
    """Bit i says whether ``(row * scales + offsets)[start + i] < limit``, for i below STRIDE."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, factors, terms = (
            builder.load(_window(context, builder, kind, array, args[3], STRIDE), align=1)
            for kind, array in zip((row, scales, offsets), args, strict=False)
        )
        sums = builder.fadd(builder.fmul(values, factors), terms)
        below = builder.fcmp_ordered("<", sums, _repeated(builder, args[4], sums.type))
        return builder.zext(builder.bitcast(below, ir.IntType(STRIDE)), ir.IntType(64))

    return types.int64(row, scales, offsets, types.int64, row.dtype), generate
