"""The GEMM op, and `matmul` and `linear` on top of it."""

from __future__ import annotations

import math
from typing import NamedTuple

from nnframe.core import dtypes, settings
from nnframe.core.autocast import lowers, lowers_on_gpu
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call, backend_of
from nnframe.core.spec import ALIGNMENT, Spec
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import expect_dims, same_dtype
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.overrides import call_override
from nnframe.ops.registry import export
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.views import as_shape


class Gemm(NamedTuple):
    """The attributes of a GEMM: whether each operand is transposed, and whether TF32 is allowed."""

    a: bool
    b: bool
    tf32: bool | None = None  # None: as the setting for matrix products says


PLAIN, LINEAR = Gemm(False, False), Gemm(False, True)
LEAST_PADDED = 256  # rows; with fewer, copying the matrix would take about as long as the product


def _shapes(flip: Gemm, a: Spec, b: Spec, bias: Spec | None = None) -> Spec:
    return a.new((*a.shape[:-2], a.shape[-1 if flip.a else -2], b.shape[-2 if flip.b else -1]))


def _reference(call: Call, a: Array, b: Array, bias: Array | None = None) -> Array:
    a, b = (x.swapaxes(-1, -2) if flip else x for x, flip in zip((a, b), call.attrs))
    return a @ b if bias is None else a @ b + bias


def _vjp_a(g: Tensor, call: Call, b: Tensor) -> Tensor:
    flip_a, flip_b, tf32 = call.attrs
    if flip_a:
        return gemm(b, g, Gemm(flip_b, True, tf32))
    return gemm(g, b, Gemm(False, not flip_b, tf32))


def _vjp_b(g: Tensor, call: Call, a: Tensor) -> Tensor:
    flip_a, flip_b, tf32 = call.attrs
    if flip_b:
        return gemm(g, a, Gemm(True, flip_a, tf32))
    return gemm(a, g, Gemm(not flip_a, False, tf32))


MATMUL = Op(
    "matmul",
    _shapes,
    _reference,
    operands="a b bias -> out",
    gradients=(_vjp_a, _vjp_b, lambda g: g.sum(tuple(range(g.ndim - 1)))),
    products=lambda call: call.inputs[0].numel * call.outputs[0].shape[-1],
)


def gemm(a: Tensor, b: Tensor, how: Gemm, *bias: Tensor) -> Tensor:
    result: Tensor = apply(MATMUL, (a, b, *bias), how)
    return result


@export(method=True, operators="__matmul__ __rmatmul__", also="linalg")
@lowers
def matmul(input: Tensor, other: Tensor) -> Tensor:
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        raise not_a_tensor("matmul", input, other)
    if not input.ndim or not other.ndim or input.shape[-1] != other.shape[-2:][0]:
        raise ShapeError(
            f"matmul: the shapes {tuple(input.shape)} and {tuple(other.shape)} do not fit: "
            "the first needs as many columns as the second has rows. Transpose or reshape one."
        )
    if input._is_wrapper or other._is_wrapper:
        return call_override("matmul", input, other)
    same_dtype("matmul", floating=False, input=input._spec, other=other._spec)
    if other.ndim == 1:
        return matmul(input, other.unsqueeze(1)).squeeze(-1)
    if input.ndim == 1:
        return matmul(input.unsqueeze(0), other).squeeze(-2)
    if not input.dtype.is_inexact:
        return (input.unsqueeze(-1) * other.unsqueeze(-3)).sum(-2).to(input.dtype)
    if other.ndim == 2:
        return flat_gemm(input, other, PLAIN)
    batch = broadcast_shape("matmul", input.shape[:-2], other.shape[:-2])
    a, b = (
        as_shape(x.expand(*batch, -1, -1), (math.prod(batch), *x.shape[-2:]))
        for x in (input, other)
    )
    return as_shape(gemm(a, b, PLAIN), (*batch, input.shape[-2], other.shape[-1]))


def _aligned_gemm(x: Tensor, matrix: Tensor, how: Gemm, *bias: Tensor) -> Tensor:
    """Pad a large product with zeros where tensor cores want rows of whole 16 bytes.

    The padding is on the tape, so the gradients' products are aligned too.
    """
    (rows, depth), columns = x.shape, matrix.shape[not how.b]
    uses_tensor_cores = x.dtype in dtypes.HALVES or (
        x.dtype is dtypes.float32 and settings.current.tf32_matmul
    )
    lanes = ALIGNMENT // x.dtype.itemsize
    more, wider = -depth % lanes, -columns % lanes
    is_large = min(rows, max(depth, columns)) >= LEAST_PADDED and rows * depth * columns > 1 << 27
    if not (
        (more or wider)
        and is_large
        and uses_tensor_cores
        and backend_of(x.device).prefers_aligned_gemms
    ):
        return gemm(x, matrix, how, *bias)
    matrix = pad(matrix, (0, more, 0, wider) if how.b else (0, wider, 0, more))
    biases = [pad(each, (0, wider)) if wider else each for each in bias]
    result = gemm(pad(x, (0, more)) if more else x, matrix, how, *biases)
    return result[:, :columns].contiguous()


def flat_gemm(x: Tensor, matrix: Tensor, how: Gemm, *bias: Tensor) -> Tensor:
    """Flatten the leading axes of `x` into rows, so that one GEMM serves them all."""
    *leading, width = x._spec.shape
    if len(leading) == 1:
        return _aligned_gemm(x, matrix, how, *bias)
    result = _aligned_gemm(as_shape(x, (math.prod(leading), width)), matrix, how, *bias)
    return as_shape(result, (*leading, result.shape[1]))


@cached
@lowers
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`."""
    if not isinstance(input, Tensor) or not isinstance(weight, Tensor):
        raise not_a_tensor("linear", input, weight)
    if input._is_wrapper or weight._is_wrapper:
        return call_override("linear", input, weight, bias)
    x, w = input._spec, weight._spec
    if not x.shape or x.shape[-1:] != w.shape[-1:] or len(w.shape) > 2:
        raise ShapeError(
            f"linear: the input's last dim must equal the weight's in_features, but the input is "
            f"{tuple(x.shape)} and the weight {tuple(w.shape)}. "
            f"Pass in_features={x.shape[-1] if x.shape else 1}, or flatten the input first."
        )
    if x.dtype is not w.dtype or (bias is not None and bias._spec.dtype is not w.dtype):
        same_dtype(
            "linear",
            not x.dtype.is_complex,
            input=x,
            weight=w,
            bias=None if bias is None else bias._spec,
        )
    if len(w.shape) == 2 and x.numel and x.dtype.is_inexact:
        if bias is None:
            return flat_gemm(input, weight, LINEAR)
        if bias._spec.shape == w.shape[:1]:
            return flat_gemm(input, weight, LINEAR, bias)
    result = matmul(input, weight.t())
    return result if bias is None else result + bias


@export(method=True)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    expect_dims("mm", 2, input=input, mat2=mat2)
    return matmul(input, mat2)


@export(method=True)
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    expect_dims("bmm", 3, input=input, mat2=mat2)
    return matmul(input, mat2)


@export(method=True)
@lowers_on_gpu
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    expect_dims("dot", 1, input=input, tensor=tensor)
    return matmul(input, tensor)


@export(method=True)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return dot(input.conj(), other)


@export(method=True, aliases="ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    expect_dims("outer", 1, input=input, vec2=vec2)
    return input.unsqueeze(1) * vec2
