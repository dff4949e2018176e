"""Ops on uint16, uint32 and uint64, as ops on the signed integers that have the same bits.

No kernel sees these types. An op without a rule raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from nnframe.core import dtypes
from nnframe.core.dispatch import DECOMPOSITIONS, apply, cast, operand
from nnframe.core.dtypes import DType, int64, uint64
from nnframe.core.modes import uncacheable
from nnframe.core.op import Op
from nnframe.core.primitives import ASSIGN, COPY, TRANSFER
from nnframe.core.runtime.backend import Call
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import ArgumentError, DTypeError, users_call
from nnframe.ops.elementwise.binary import FLOOR_DIVIDE, where
from nnframe.ops.elementwise.bitwise import bitwise_and, bitwise_xor
from nnframe.ops.elementwise.define import MODULAR, apply_elementwise
from nnframe.ops.indexing.gather_scatter import GATHER, SCATTER, ScatterReduce
from nnframe.ops.indexing.sort import ARGSORT, TOPK
from nnframe.ops.linalg.matmul import MATMUL
from nnframe.ops.reduce.cumulative import CUMSUM
from nnframe.ops.reduce.reduction import REDUCE

TOP = -(2**63)  # the int64 that has only its highest bit set


def _as(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else wrap(x._storage, x._spec.but(dtype=dtype), x._offset)


def _number(immediate: Tensor) -> Any:
    return immediate._storage.owner


def _bits(x: Tensor) -> Tensor:
    if x._spec.immediate and x.dtype is uint64:
        return operand("bits", _number(x) - 2**64)
    return _as(x, x.dtype.signed)


def _low_bits(x: Tensor, dtype: DType) -> Tensor:
    """Return integers wrapped around to uint16 or uint32, as int64."""
    mask = (1 << 8 * dtype.itemsize) - 1
    if x._spec.immediate:
        return operand("bits", _number(x) & mask)
    return bitwise_and(cast(x, int64), mask)


def _long(x: Tensor) -> Tensor:
    """Return an unsigned tensor as int64: its values, or for uint64 its bits."""
    if x.dtype not in dtypes.UNSIGNED or x.dtype is uint64:
        return _bits(x)
    return _low_bits(_bits(x), x.dtype)


def _ordered(x: Tensor) -> Tensor:
    """Return signed integers in the same order. On signed ones it undoes that."""
    return bitwise_xor(_bits(x), -1 << 8 * x.itemsize - 1)


def _halved(bits: Tensor) -> Tensor:
    return (bits >> 1) & ~TOP


def _floats(x: Tensor, dtype: DType) -> Tensor:
    """Convert an operand to float32 or float64, if it is unsigned."""
    if x.dtype not in dtypes.UNSIGNED:
        return x
    if x._spec.immediate:
        return operand("float", float(_number(x)))
    bits = _long(x)
    if x.dtype is not uint64:
        return cast(bits, dtype)
    half = _halved(bits) | (bits & 1)  # the lost bit still decides a tie, so it is rounded once
    return where(bits < 0, cast(half, dtype) * 2, cast(bits, dtype))


def _converted(x: Tensor, dtype: DType) -> Tensor:
    """Return what a signed copy turns into `x`'s values in `dtype`, or into their bits."""
    if dtype.is_inexact:
        return _floats(x, dtype.to_real().compute)
    if not x.dtype.is_inexact:
        if x._spec.immediate and x.dtype is uint64 and dtype is not uint64:
            raise _too_large(x)
        return _bits(x) if dtype.itemsize <= x.itemsize else _long(x)
    if x._spec.immediate and x.is_floating_point():
        return _bits(operand("copy", int(_number(x)) if math.isfinite(_number(x)) else 0))
    if dtype is not uint64 or x.is_complex():
        return cast(x, int64)
    x = cast(x.detach(), x.dtype.compute)
    is_large = x >= 2.0**63
    return cast(where(is_large, x - 2.0**63, x), int64) ^ where(is_large, TOP, 0)


def _too_large(number: Tensor) -> ArgumentError:
    return ArgumentError(
        f"the integer {_number(number)} does not fit in int64. Write it as a float, or use uint64."
    )


def _unsupported(op: Op) -> DTypeError:
    return DTypeError(
        f"{users_call()} takes no such unsigned tensor, as {op} has no form for it. "
        "Convert it with .long() or .double()."
    )


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """Divide the bits of uint64. Half of `a` is not negative, and leaves the last bit to find."""
    nearly = where(b < 0, 0, apply_elementwise(FLOOR_DIVIDE, _halved(a), b) * 2)
    return nearly + (_ordered(a - nearly * b) >= _ordered(b))


_ON_BITS: dict[str, Callable[..., Tensor]] = {  # the other functions of scalar.h, for uint64
    "lt": lambda a, b: _ordered(a) < _ordered(b),
    "le": lambda a, b: _ordered(a) <= _ordered(b),
    "maximum": lambda a, b: where(_ordered(a) < _ordered(b), b, a),
    "minimum": lambda a, b: where(_ordered(a) < _ordered(b), a, b),
    "clamp": lambda a, low, high: _ordered(_ordered(a).clamp(_ordered(low), _ordered(high))),
    "floor_divide": _quotient,
    "bitwise_left_shift": lambda a, b: a << b,
    "bitwise_right_shift": lambda a, b: where(b == 0, a, _halved(a) >> (b - 1)),
    "pow": lambda a, b: a ** where(b < 0, b & ~TOP | 2**62, b),  # powers repeat after 2 ** 62
    "sign": lambda a: a != 0,
    **dict.fromkeys(("remainder", "fmod"), lambda a, b: a - _quotient(a, b) * b),
    **dict.fromkeys(("abs", "relu"), Tensor.clone),
}


def _on_uint64(call: Call, function: str, inputs: list[Tensor]) -> Tensor:
    if function not in _ON_BITS:
        raise _unsupported(call.op)
    if (model := next((x for x in inputs if not x._spec.immediate), None)) is None:
        raise _too_large(next(x for x in inputs if x.dtype is uint64))

    def bits(x: Tensor) -> Tensor:
        if not x._spec.immediate:
            return cast(_long(x), int64)
        if (number := _number(x)) < 0:
            raise ArgumentError(f"{users_call()}: {number} does not fit uint64.")
        return model.new_full((), _number(_bits(x)), dtype=int64)

    return _ON_BITS[function](*map(bits, inputs))


def _elementwise(call: Call, inputs: list[Tensor], into: Tensor | None) -> Tensor:
    op, dtype = call.op, call.outputs[0].dtype
    assert op.lower is not None
    *steps, (function, compute, _) = op.lower(call).steps
    if compute.is_inexact:
        floats = [_floats(x, compute.to_real()) for x in inputs]
        return cast(apply(op, floats, call.attrs, into), dtype)
    for x in inputs:
        if x.dtype is uint64 and compute is not uint64 and x._spec.immediate:
            raise _too_large(x)
    if compute is uint64 and function not in (*MODULAR, "eq", "ne"):
        value = _on_uint64(call, function, inputs)
    else:
        longs = [*map(_long, inputs)]
        for step in steps[len(inputs) :]:  # the casts that follow the loads
            if step.dtype in dtypes.UNSIGNED:
                longs[step.args[0]] = _low_bits(longs[step.args[0]], step.dtype)
        value = apply(op, longs, call.attrs)
    if into is not None:
        return _signed(COPY, [value], (dtype.signed, None), into, dtype)
    return _as(cast(value, dtype.signed), dtype)


def _signed(op: Op, inputs: list[Tensor], attrs: Any, into: Tensor | None, dtype: DType) -> Tensor:
    return _as(
        apply(op, [*map(_bits, inputs)], attrs, into if into is None else _bits(into)), dtype
    )


def _reduced(call: Call, x: Tensor) -> Tensor:
    how = call.attrs
    signed = how._replace(dtype=how.dtype.signed)
    if how.kind in ("sum", "prod", "mean"):
        return _signed(REDUCE, [_converted(x, how.dtype)], signed, None, how.dtype)
    if how.dtype is dtypes.bool_:  # any and all
        return _signed(REDUCE, [x != 0], signed, None, how.dtype)
    result: Tensor = apply(REDUCE, (_ordered(x),), signed)
    return result if how.kind.startswith("arg") else _as(_ordered(result), how.dtype)


def _decomposed(call: Call, inputs: list[Tensor], into: Tensor | None) -> Any:
    uncacheable()  # it reads the values of Python's numbers
    op, attrs, dtype = call.op, call.attrs, call.outputs[0].dtype
    if op in (COPY, ASSIGN):
        (x,) = inputs
        value = _long(x) if dtype is dtypes.bool_ else _converted(x, dtype)
        return _signed(op, [value], (dtype.signed, attrs[1]), into, dtype)
    if op.lower:
        return _elementwise(call, inputs, into)
    if op.forward:
        return op.forward(attrs, *inputs)
    if op is REDUCE:
        return _reduced(call, *inputs)
    if op in (ARGSORT, TOPK):
        return apply(op, [*map(_ordered, inputs)], attrs)
    is_modular = op is SCATTER and attrs.reduce <= ScatterReduce.MUL
    if is_modular or op in (TRANSFER, GATHER, CUMSUM, MATMUL):
        return _signed(op, inputs, attrs, into, dtype)
    raise _unsupported(op)


DECOMPOSITIONS[dtypes.Kind.INT] = _decomposed
