"""How kernels are compiled, and the vector operations that Numba has no words for.

LLVM turns these into whatever instructions the processor has.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core.caching import FunctionCache

from xmodal._retrieval.kernels import WINDOW

#: How many values `mask_below` tests.
STRIDE = 32

# Callers leave out an intrinsic's first parameter, which type checkers don't know.
intrinsic: Any = extending.intrinsic


class _ForgivingCache(FunctionCache):
    """Numba's cache, except that a damaged file or a failed write only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file may raise anything
            self._forget()  # saving reads the index too
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:
            self._forget()  # the index may now name a file that holds other code

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()


def kernel(*liberties: str, inner: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile on the first call, without the GIL, with some of LLVM's fast-math flags.

    Kernels allocate nothing, and compile faster without Numba's reference counting. An
    `inner` one, which only kernels may call, also goes without the code that reads Python objects.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(liberties)}
    options |= {"no_cfunc_wrapper": True, "no_cpython_wrapper": inner, "_nrt": False}

    def compiled(function: Callable[..., Any]) -> Any:
        dispatcher = njit(**options)(function)
        with suppress(RuntimeError):  # no folder for the cache is writable
            dispatcher._cache = _ForgivingCache(function)
        return dispatcher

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


def _mask(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.bitcast(truths, ir.IntType(truths.type.count)), ir.IntType(64))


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
    """Two masks of the window at `start`: a bit for each value below `value`, and each equal."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        window = builder.load(_window(context, builder, array, *args[:2]), align=1)
        copies = _repeated(builder, args[2], window.type)
        masks = [_mask(builder, builder.fcmp_ordered(test, window, copies)) for test in ("<", "==")]
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, 2)(array, types.int64, array.dtype), generate


@intrinsic
def mask_repeated(_: Any, array: Any, start: Any) -> Any:
    """A bit for each value of the window at `start` that occurs again in the WINDOW after it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = (builder.add(args[1], args[1].type(shift)) for shift in range(WINDOW + 1))
        window, *later = (
            builder.load(_window(context, builder, array, args[0], at), align=1) for at in starts
        )
        equal = [builder.fcmp_ordered("==", window, other) for other in later]
        return _mask(builder, reduce(builder.or_, equal))

    return types.int64(array, types.int64), generate


@intrinsic
def accumulate_window(_: Any, source: Any, start: Any, target: Any, at: Any, total: Any) -> Any:
    """Like `copy_window`, but of `total` plus the running sums of integers. Returns the last."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = builder.load(_window(context, builder, source, *args[:2]), align=1)
        lane = ir.IntType(32)
        for shift in (1 << power for power in range(WINDOW.bit_length() - 1)):
            moved = ir.VectorType(lane, WINDOW)([WINDOW - shift + i for i in range(WINDOW)])
            sums = builder.add(sums, builder.shuffle_vector(sums.type(None), sums, moved))
        running = builder.add(sums, _repeated(builder, args[4], sums.type))
        builder.store(running, _window(context, builder, target, *args[2:4]), align=1)
        return builder.add(args[4], builder.extract_element(sums, lane(WINDOW - 1)))

    return source.dtype(source, types.int64, target, types.int64, source.dtype), generate


@intrinsic
def mask_below(_: Any, row: Any, scales: Any, offsets: Any, start: Any, limit: Any) -> Any:
    """Bit i says whether ``(row * scales + offsets)[start + i] < limit``, for i below STRIDE."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, factors, terms = (
            builder.load(_window(context, builder, kind, array, args[3], STRIDE), align=1)
            for kind, array in zip((row, scales, offsets), args, strict=False)
        )
        sums = builder.fadd(builder.fmul(values, factors), terms)
        limits = _repeated(builder, args[4], sums.type)
        return _mask(builder, builder.fcmp_ordered("<", sums, limits))

    return types.int64(row, scales, offsets, types.int64, row.dtype), generate
