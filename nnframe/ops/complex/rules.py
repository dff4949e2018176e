"""Ops on complex numbers, as ops on their parts.

The tape gets those real ops, which gives every order of derivative. An op without a rule raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from nnframe.core import dtypes
from nnframe.core.dispatch import DECOMPOSITIONS, allocate, apply, cast, copy_in, transfer
from nnframe.core.modes import thread, using
from nnframe.core.op import OPS, Op
from nnframe.core.primitives import ASSIGN, COPY, TRANSFER
from nnframe.core.runtime.backend import Call
from nnframe.core.runtime.plan import device_of
from nnframe.core.spec import dense, row_major
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.writes import copy_into
from nnframe.errors import DTypeError, users_call
from nnframe.ops.complex.views import fresh, from_parts, imag, polar, real, view_as_real
from nnframe.ops.elementwise import binary, comparison, trigonometric, unary
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import promoted
from nnframe.ops.indexing.gather_scatter import GATHER, SCATTER, TAKE, ScatterReduce, scatter_3d
from nnframe.ops.linalg.matmul import MATMUL, gemm
from nnframe.ops.reduce.cumulative import CUMSUM
from nnframe.ops.reduce.reduction import PROD, REDUCE
from nnframe.ops.shape.join import CAT, cat
from nnframe.ops.shape.views import as_shape

Rule = Callable[..., Tensor]  # of the call and its inputs
RULES: dict[Op, Rule] = {}
MAX_PRODUCTS = 8  # a whole power up to this is a product, which is exact where that is


def _decomposed(call: Call, inputs: list[Tensor], into: Tensor | None) -> Tensor:
    if call.op not in RULES:
        raise DTypeError(
            f"{users_call(call.op.name)} takes no complex tensor, as {call.op} has no complex "
            "form. Apply it to .real, .imag, .abs() or view_as_real(...)."
        )
    if into is None:
        return RULES[call.op](call, *inputs)
    (x, *_), is_copy = inputs, call.op in (COPY, ASSIGN)
    if is_copy and x.dtype is into.dtype and not x._spec.immediate:
        value = x
    else:
        is_saved = thread.grad and any(x.requires_grad for x in inputs)  # and then overwritten
        own = [x.clone() if is_saved and x._storage is into._storage else x for x in inputs]
        value = RULES[call.op](call, *own)
    result = wrap(into._storage, into._spec, into._offset)
    with using(grad=False):
        source, target = cast(value, into.dtype), result
        if into.is_complex():
            source, target = view_as_real(source), view_as_real(target)
        apply(ASSIGN if call.op is ASSIGN else COPY, (source,), (target.dtype, None), target)
    result._edge = value._current_edge() if thread.grad and into.dtype.is_inexact else None
    return result


DECOMPOSITIONS[dtypes.Kind.COMPLEX] = _decomposed


def _rule(*ops: Op) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return add


def _parts(call: Call, x: Tensor, dtype: dtypes.DType | None = None) -> tuple[Tensor, Tensor]:
    """Return an operand's parts in the precision of the result, with 0 for one that it lacks."""
    dtype, device = (dtype or call.outputs[0].dtype).to_real(), device_of(*call.outputs)

    def scalar(value: Any) -> Tensor:
        return copy_into(allocate(dense((), dtype, device)), value)

    if not x.is_complex():  # an immediate's value may change between hits in the call cache
        return scalar(x) if x._spec.immediate else cast(x, dtype), scalar(0)
    if x._spec.immediate:
        number: Any = x._storage.owner
        return scalar(number.real), scalar(number.imag)
    return cast(real(x), dtype), cast(imag(x), dtype)


def _joined(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = (x.to(call.outputs[0].device) for x in (a, b))
    return from_parts(a, b)


@_rule(COPY, ASSIGN)
def _copy(call: Call, x: Tensor) -> Tensor:
    dtype, order = call.attrs
    if dtype is dtypes.bool_:
        return x != 0
    if not dtype.is_complex:
        raise DTypeError(
            f"{users_call()}: a complex value does not fit {dtype.name}. Take .real or .abs()."
        )
    if x._spec.immediate or not x.is_complex():
        return from_parts(*_parts(call, x, dtype))
    return fresh(copy_in(view_as_real(x), order and row_major, dtype.to_real()))


@_rule(TRANSFER)
def _transfer(call: Call, x: Tensor) -> Tensor:
    return fresh(transfer(view_as_real(x), *call.attrs))


@_rule(CAT)
def _cat(call: Call, *tensors: Tensor) -> Tensor:
    pairs = [view_as_real(cast(x, call.outputs[0].dtype)) for x in tensors]
    return fresh(apply(CAT, pairs, call.attrs))


@_rule(TAKE)
def _take(call: Call, x: Tensor, index: Tensor) -> Tensor:
    return fresh(apply(TAKE, (view_as_real(x if x.ndim else x[None]), index), call.attrs))


@_rule(GATHER, CUMSUM)
def _linear(call: Call, x: Tensor, *others: Tensor) -> Tensor:
    return from_parts(*(apply(call.op, (part, *others), call.attrs) for part in _parts(call, x)))


@_rule(SCATTER)
def _scatter(call: Call, target: Tensor, index: Tensor, source: Tensor) -> Tensor:
    if call.attrs.reduce > ScatterReduce.ADD:
        raise DTypeError(f"{call.attrs.name}: complex numbers can only be assigned or added.")
    both = zip(_parts(call, target), _parts(call, source))
    return from_parts(*(scatter_3d(old.clone(), index, new, call.attrs) for old, new in both))


@_rule(REDUCE)
def _sum(call: Call, x: Tensor) -> Tensor:
    how = call.attrs
    if how.kind not in ("sum", "mean") or not how.dtype.is_complex:
        raise DTypeError(f"{how.kind}: complex numbers have none. Take .abs() or .real first.")
    if not how.dims:
        return copy_in(x, None, how.dtype)
    pairs = view_as_real(cast(x, how.dtype))
    return fresh(apply(REDUCE, (pairs,), how._replace(dtype=pairs.dtype)))


@_rule(PROD)
def _prod(call: Call, x: Tensor) -> Tensor:
    """Multiply halves until one factor is left."""
    dims, shape = call.attrs.dims, call.outputs[0].shape
    if not x.numel():
        return x.new_zeros(shape, dtype=call.attrs.dtype)  # to which `prod` adds 1
    x = cast(x, call.attrs.dtype).movedim(dims, tuple(range(len(dims))))
    x = as_shape(x, (-1, *shape))
    while (half := len(x) // 2) > 0:
        x = cat([x[:half] * x[half : 2 * half], x[2 * half :]])
    return x[0].clone()


@_rule(MATMUL)
def _matmul(call: Call, x: Tensor, y: Tensor, *bias: Tensor) -> Tensor:
    (a, b), (c, d) = ([part.contiguous() for part in _parts(call, z)] for z in (x, y))
    times = partial(gemm, how=call.attrs)
    product = from_parts(times(a, c) - times(b, d), times(a, d) + times(b, c))
    return product + bias[0] if bias else product


@_rule(binary.ADD, binary.SUB, unary.NEG)
def _part_by_part(call: Call, *inputs: Tensor) -> Tensor:
    (result,) = call.outputs
    if {(x.dtype, x.device, x._spec.immediate) for x in inputs} == {
        (result.dtype, result.device, False)
    }:
        return fresh(apply(call.op, [*map(view_as_real, inputs)]))
    return _joined(call, *(apply(call.op, own) for own in zip(*(_parts(call, x) for x in inputs))))


@_rule(binary.WHERE)
def _where(call: Call, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _joined(call, *map(partial(where, condition), _parts(call, x), _parts(call, y)))


@_rule(comparison.EQ, comparison.NE)
def _compare(call: Call, x: Tensor, y: Tensor) -> Tensor:
    dtype = promoted(call.op.name, call.inputs)
    (a, b), (c, d) = _parts(call, x, dtype), _parts(call, y, dtype)
    return (a == c) & (b == d) if call.op is comparison.EQ else (a != c) | (b != d)


@_rule(binary.MUL)
def _mul(call: Call, x: Tensor, y: Tensor) -> Tensor:
    x, y = (x, y) if x.is_complex() else (y, x)
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    return _joined(call, *((a * c - b * d, a * d + b * c) if y.is_complex() else (a * c, b * c)))


@_rule(binary.DIV)
def _div(call: Call, x: Tensor, y: Tensor) -> Tensor:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    if not y.is_complex():
        return _joined(call, a / c, b / c)
    scale = c.detach().abs().maximum(d.detach().abs())  # so that no square overflows
    is_zero = scale == 0
    c, d = where(is_zero, 1, c / where(is_zero, 1, scale)), d / where(is_zero, 1, scale)
    size = (c * c + d * d) * scale
    return _joined(call, (a * c + b * d) / size, (b * c - a * d) / size)


@_rule(binary.POW)
def _pow(call: Call, x: Tensor, y: Tensor) -> Tensor:
    z = _joined(call, *_parts(call, x))
    power: Any = y._storage.owner if y._spec.immediate else None
    if power in range(-MAX_PRODUCTS, MAX_PRODUCTS + 1) and (count := int(power.real)):
        product = reduce(Tensor.mul, [z] * abs(count))
        return product if count > 0 else 1 / product
    w, is_zero = _joined(call, *_parts(call, y)), z == 0
    at_zero = where(w == 0, 1.0, where(real(w) > 0, 0.0, math.inf))
    return where(is_zero, at_zero, (where(is_zero, 1, z).log() * w).exp())


def _sqrt(a: Tensor, b: Tensor) -> Tensor:
    is_right, sign = a >= 0, b.new_ones(()).copysign(b.detach())
    larger = (a.hypot(b) / 2 + where(is_right, a, -a) / 2).sqrt()
    smaller = b / where(larger == 0, 1, 2 * larger)
    return from_parts(
        where(is_right, larger, sign * smaller), where(is_right, smaller, sign * larger)
    )


def _tanh(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.tanh(), b.tan()
    return from_parts(a, b) / from_parts(a.new_ones(()), a * b)


def _sigmoid(a: Tensor, b: Tensor) -> Tensor:
    sign = where(a < 0, 1, -1)
    small = polar((sign * a).exp(), sign * b)
    return where(a < 0, small, 1) / (1 + small)


def _roots(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    """Return the parts of sqrt(1 - z) and sqrt(1 + z), whose signs of zero choose the branch."""
    first, second = _sqrt(1 - a, -b), _sqrt(1 + a, b)
    return real(first), imag(first), real(second), imag(second)


def _asin(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """This and the next two are the formulas of Kahan (1987)."""
    p, q, r, s = _roots(a, b)
    return a.atan2(p * r - q * s), (p * s - q * r).asinh()


def _acos(a: Tensor, b: Tensor) -> Tensor:
    p, q, r, s = _roots(a, b)
    return from_parts(2 * p.atan2(r), (r * q - s * p).asinh())


def _acosh(a: Tensor, b: Tensor) -> Tensor:
    first, second = _sqrt(a - 1, b), _sqrt(a + 1, b)
    return from_parts(real(first.conj() * second).asinh(), 2 * imag(first).atan2(real(second)))


def _atanh(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    sign = where(a < 0, -1, 1)
    a, gap = sign * a, (1 - sign * a).hypot(b)
    angle = (b.atan2(1 + a) + b.atan2(1 - a)) / 2
    return sign * (a / gap * 4 / gap).log1p() / 4, angle


def _log1p(a: Tensor, b: Tensor) -> Tensor:
    is_small = a.detach().hypot(b.detach()) < 0.5
    c, d = where(is_small, a, 0), where(is_small, b, 0)
    size = where(is_small, (c * (2 + c) + d * d).log1p() / 2, (1 + a).hypot(b).log())
    return from_parts(size, b.atan2(1 + a))


_FORMULAS: dict[Op, Callable[[Tensor, Tensor], Tensor]] = {  # of a + bi
    unary.ABS: lambda a, b: a.hypot(b),
    unary.SQRT: _sqrt,
    unary.RSQRT: lambda a, b: 1 / _sqrt(a, b),
    unary.EXP: lambda a, b: polar(a.exp(), b),
    unary.EXPM1: lambda a, b: from_parts(
        a.expm1() * b.cos() - 2 * (b / 2).sin().square(), a.exp() * b.sin()
    ),
    unary.LOG: lambda a, b: from_parts(a.hypot(b).log(), b.atan2(a)),
    unary.LOG1P: _log1p,
    unary.TANH: _tanh,
    unary.SIGMOID: _sigmoid,
    trigonometric.SIN: lambda a, b: from_parts(a.sin() * b.cosh(), a.cos() * b.sinh()),
    trigonometric.COS: lambda a, b: from_parts(a.cos() * b.cosh(), -a.sin() * b.sinh()),
    OPS["tan"]: lambda a, b: _tanh(-b, a) * -1j,
    OPS["sinh"]: lambda a, b: from_parts(a.sinh() * b.cos(), a.cosh() * b.sin()),
    OPS["cosh"]: lambda a, b: from_parts(a.cosh() * b.cos(), a.sinh() * b.sin()),
    OPS["asin"]: lambda a, b: from_parts(*_asin(a, b)),
    OPS["asinh"]: lambda a, b: from_parts(*_asin(b, a)[::-1]),
    OPS["acos"]: _acos,
    OPS["acosh"]: _acosh,
    OPS["atanh"]: lambda a, b: from_parts(*_atanh(a, b)),
    OPS["atan"]: lambda a, b: from_parts(*_atanh(b, a)[::-1]),
}


@_rule(*_FORMULAS)
def _formula(call: Call, z: Tensor) -> Tensor:
    return _FORMULAS[call.op](real(z), imag(z))
