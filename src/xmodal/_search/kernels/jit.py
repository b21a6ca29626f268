"""How kernels are compiled, and the vector operations that Numba does not offer.

LLVM turns these into whatever instructions the processor has.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core.caching import FunctionCache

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


def _window(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), STRIDE)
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
def mask_below(_: Any, row: Any, scales: Any, offsets: Any, start: Any, limit: Any) -> Any:
    """Bit i says whether ``(row * scales + offsets)[start + i] < limit``, for i below STRIDE."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, factors, terms = (
            builder.load(_window(context, builder, kind, array, args[3]), align=1)
            for kind, array in zip((row, scales, offsets), args, strict=False)
        )
        sums = builder.fadd(builder.fmul(values, factors), terms)
        limits = _repeated(builder, args[4], sums.type)
        return _mask(builder, builder.fcmp_ordered("<", sums, limits))

    return types.int64(row, scales, offsets, types.int64, row.dtype), generate
