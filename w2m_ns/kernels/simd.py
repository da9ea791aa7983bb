"""Eight float32 lanes as a Numba type.

Numba's own vectoriser gives up on short loops with reductions and selects, which is all a rasterizer has. These
operations emit LLVM vector instructions instead, which LLVM lowers to whatever the processor offers (AVX2, SSE, NEON).
Arithmetic and comparisons broadcast scalars. Indices count float32 values from the start of a C-contiguous array and
are not checked.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from w2m_ns.kernels import cores

WIDTH = 8
_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS, _FLAGS = (ir.VectorType(element, WIDTH) for element in (_F32, _I32, ir.IntType(1)))

inline = numba.njit(forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
serial: Any = numba.njit(cache=True, nogil=True, error_model="numpy")


def threaded(kernel: Any) -> Any:
    """Compiles a kernel whose `prange` runs on several threads; where `cores` says so, it is a plain loop."""
    twin = FunctionType(kernel.__code__, kernel.__globals__)
    twin.__qualname__ = f"{kernel.__qualname__}_serial"  # Numba's cache goes by the name, and not by the options.
    parallel, plain = numba.njit(cache=True, nogil=True, parallel=True, error_model="numpy")(kernel), serial(twin)
    return lambda *arguments: (plain if cores.single_threaded() else parallel)(*arguments)


def workers() -> int:
    """How many threads a kernel may use: as many as torch does, so that one setting governs both."""
    if cores.single_threaded():
        return 1
    wanted = torch.get_num_threads()
    count = min(wanted, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    numba.set_num_threads(count)
    if torch.get_num_threads() != wanted:  # Starting Numba's pool resets the OpenMP runtime that they share.
        torch.set_num_threads(wanted)
    return count


class _Vector(types.Type):
    pass


_lanes, _mask = _Vector("w2m.lanes"), _Vector("w2m.mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _FLAGS)


def _broadcast(builder: Any, value: Any, kind: Any = _FLOATS) -> Any:
    first = builder.insert_element(kind(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, _INTS([0] * WIDTH))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _operation(result: Any, takes: str, emit: Callable[..., Any]) -> Any:
    """An intrinsic. Each letter of `takes` says how an argument reaches `emit`: lanes, mask, integer or pointer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = []
        for letter, kind, value in zip(takes, signature.args, arguments, strict=True):
            if letter == "v" and kind != _lanes:
                value = _broadcast(builder, context.cast(builder, value, kind, types.float32))
            elif letter == "i":
                value = context.cast(builder, value, kind, types.int64)
            elif letter == "p":
                value = context.make_array(kind)(context, builder, value).data
            values.append(value)
        made = emit(builder, *values)
        return context.get_dummy_value() if result == types.none else made

    def typed(*kinds: Any) -> Any:
        loose = any(letter == "p" and kind.layout != "C" for letter, kind in zip(takes, kinds, strict=True))
        return None if loose else (result(*kinds), generate)

    by_arity = (
        lambda context, a: typed(a),
        lambda context, a, b: typed(a, b),
        lambda context, a, b, c: typed(a, b, c),
        lambda context, a, b, c, d: typed(a, b, c, d),
        lambda context, a, b, c, d, e: typed(a, b, c, d, e),
    )
    return intrinsic(by_arity[len(takes) - 1])


def _infix(symbols: list[Any], result: Any, takes: str, emit: Callable[..., Any]) -> None:
    operation = _operation(result, takes, emit)

    def select(a: Any, b: Any) -> Any:
        return (lambda a, b: operation(a, b)) if isinstance(a, _Vector) or isinstance(b, _Vector) else None

    for symbol in symbols:
        overload(symbol, strict=False, jit_options={"forceinline": True})(select)


_FUSE = ("contract",)
_infix([operator.add, operator.iadd], _lanes, "vv", lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_infix([operator.sub, operator.isub], _lanes, "vv", lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_infix([operator.mul, operator.imul], _lanes, "vv", lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_infix([operator.truediv], _lanes, "vv", lambda b, x, y: b.fdiv(x, y))
_infix([operator.lt], _mask, "vv", lambda b, x, y: b.fcmp_ordered("<", x, y))
_infix([operator.gt], _mask, "vv", lambda b, x, y: b.fcmp_ordered(">", x, y))
_infix([operator.and_], _mask, "mm", lambda b, x, y: b.and_(x, y))


def _at(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _cells(builder: Any, data: Any, index: Any, stride: Any, count: Any) -> list[Any]:
    """Eight strided addresses; those past `count` repeat the last, so that a short group needs no branch."""
    last = builder.sub(count, _I64(1))
    rows = [builder.select(builder.icmp_signed("<", _I64(lane), last), _I64(lane), last) for lane in range(WIDTH)]
    return [builder.gep(data, [builder.add(index, builder.mul(row, stride))]) for row in rows]


def _gather(builder: Any, *where: Any) -> Any:
    value = _FLOATS(ir.Undefined)
    for lane, cell in enumerate(_cells(builder, *where)):
        value = builder.insert_element(value, builder.load(cell), _I32(lane))
    return value


def _scatter(builder: Any, data: Any, index: Any, stride: Any, count: Any, value: Any) -> None:
    for lane, cell in enumerate(_cells(builder, data, index, stride, count)):
        builder.store(builder.extract_element(value, _I32(lane)), cell)


def _pair_sums(builder: Any, x: Any, y: Any, low: list[int], high: list[int]) -> Any:
    return builder.fadd(builder.shuffle_vector(x, y, _INTS(low)), builder.shuffle_vector(x, y, _INTS(high)))


def _totals(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    even, odd = [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]
    both = _pair_sums(builder, _pair_sums(builder, a, b, even, odd), _pair_sums(builder, c, d, even, odd), even, odd)
    return _pair_sums(builder, both, both, [0, 1, 2, 3] * 2, [4, 5, 6, 7] * 2)


def _store_four(builder: Any, data: Any, index: Any, value: Any) -> None:
    half = builder.shuffle_vector(value, value, ir.VectorType(_I32, 4)([0, 1, 2, 3]))
    builder.store(half, builder.bitcast(builder.gep(data, [index]), half.type.as_pointer()), align=4)


def _bit_spans(builder: Any, start: Any, stop: Any) -> Any:
    below_start, below_stop = (builder.shl(_INTS([1] * WIDTH), builder.fptosi(end, _INTS)) for end in (start, stop))
    rows = builder.trunc(builder.sub(below_stop, below_start), ir.VectorType(ir.IntType(8), WIDTH))
    return builder.bitcast(rows, _I64)


def _times_power_of_two(builder: Any, x: Any, power: Any) -> Any:
    shift = builder.shl(builder.fptosi(power, _INTS), _INTS([23] * WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(x, _INTS), shift), _FLOATS)


def _exponent(builder: Any, x: Any) -> Any:
    field = builder.lshr(builder.bitcast(x, _INTS), _INTS([23] * WIDTH))
    return builder.sitofp(builder.sub(field, _INTS([127] * WIDTH)), _FLOATS)


def _prefetch(builder: Any, data: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(data, [index]), ir.IntType(8).as_pointer())
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


lanes = _operation(_lanes, "v", lambda b, x: x)
"""lanes(x): a scalar in every lane."""
load = _operation(_lanes, "pi", lambda b, data, index: b.load(_at(b, data, index), align=4))
store = _operation(types.none, "piv", lambda b, data, index, x: b.store(x, _at(b, data, index), align=4))
store_four = _operation(types.none, "piv", _store_four)
gather = _operation(_lanes, "piii", _gather)
"""gather(array, index, stride, count)"""
scatter = _operation(types.none, "piiiv", _scatter)
"""scatter(array, index, stride, count, value); lanes past `count` must equal the last, as they do after `gather`."""
prefetch = _operation(types.none, "pi", _prefetch)
ramp = _operation(_lanes, "v", lambda b, x: b.fadd(x, _FLOATS([float(i) for i in range(WIDTH)])))
"""ramp(x): x, x + 1, ..., x + 7."""
where = _operation(_lanes, "mvv", lambda b, flags, x, y: b.select(flags, x, y))
some = _operation(types.boolean, "m", lambda b, flags: _call(b, "llvm.vector.reduce.or.v8i1", ir.IntType(1), flags))
minimum = _operation(_lanes, "vv", lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
"""minimum(x, y) and maximum(x, y) give y where x is NaN."""
maximum = _operation(_lanes, "vv", lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
absolute = _operation(_lanes, "v", lambda b, x: _call(b, "llvm.fabs.v8f32", _FLOATS, x))
sqrt = _operation(_lanes, "v", lambda b, x: _call(b, "llvm.sqrt.v8f32", _FLOATS, x))
floor = _operation(_lanes, "v", lambda b, x: _call(b, "llvm.floor.v8f32", _FLOATS, x))
nearest = _operation(_lanes, "v", lambda b, x: _call(b, "llvm.nearbyint.v8f32", _FLOATS, x))
totals = _operation(_lanes, "vvvv", _totals)
"""totals(a, b, c, d): the four sums across lanes, in lanes 0 to 3."""
bit_spans = _operation(types.int64, "vv", _bit_spans)
"""bit_spans(start, stop): byte i has bits start[i] to stop[i] - 1 set, for 0 <= start <= stop <= 8."""
lowest_bit = _operation(types.int64, "i", lambda b, x: b.cttz(x, ir.IntType(1)(1)))
take_ticket = _operation(types.int64, "p", lambda b, counter: b.atomic_rmw("add", counter, _I64(1), "monotonic"))
"""take_ticket(counter): atomically returns and increments an int64, to hand out work among threads."""
_scale = _operation(_lanes, "vv", _times_power_of_two)
_power = _operation(_lanes, "v", _exponent)


@inline
def clamp(x: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(x, low), high)


@inline
def exp2(x: Any) -> Any:
    """2 ** x for |x| < 126, to a relative error of 2e-7."""
    whole = floor(x)
    f = x - whole
    series = ((((1.8775767e-3 * f + 8.9893397e-3) * f + 5.5826318e-2) * f + 0.24015361) * f + 0.69315308) * f + 1.0
    return _scale(series, whole)


@inline
def exp(x: Any) -> Any:
    return exp2(clamp(x * 1.4426950408889634, -60.0, 60.0))


@inline
def log2(x: Any) -> Any:
    """For positive normal x, to an absolute error of 1e-6."""
    whole = _power(x * 1.4142135)
    mantissa = _scale(x, 0.0 - whole)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return whole + s * (2.8853901 + s * s * (0.96179669 + s * s * (0.57707802 + s * s * 0.41219858)))
