"""BLAS-style products built on `matmul`: `addmm`, `mv` and their kin, `kron` and `cross`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from nnframe.core.autocast import lowers, lowers_on_gpu
from nnframe.core.dispatch import Number
from nnframe.core.dtypes import bool_, float16
from nnframe.core.spec import broadcasts_to
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import expect_dims
from nnframe.ops.elementwise.binary import add
from nnframe.ops.linalg.einsum import tensordot
from nnframe.ops.linalg.matmul import bmm, linear, matmul, mm, outer
from nnframe.ops.registry import export
from nnframe.ops.shape.join import stack


def _added(
    op: str,
    input: Tensor,
    times: Callable[[Tensor, Tensor], Tensor],
    a: Tensor,
    b: Tensor,
    beta: Number,
    alpha: Number,
) -> Tensor:
    """Return `beta * input + alpha * times(a, b)`. A `beta` of 0 ignores the input, even NaN.

    In float16 a product can overflow before a small `alpha` scales it, as attention's scores do.
    So the factors first take powers of 2 out of `alpha`, which rounds nothing.
    """
    if getattr(a, "dtype", None) is float16 and 0 < abs(alpha) < 1:
        share = 2.0 ** math.floor(math.log2(abs(alpha)) / 2)
        a, b, alpha = a * share, b * share, alpha / share**2
    product = times(a, b)
    if not broadcasts_to(input.shape, product.shape):
        raise ShapeError(
            f"{op}: the input {tuple(input.shape)} does not fit the product {tuple(product.shape)}."
        )
    if not product.dtype.is_inexact:  # as in PyTorch, the factors take the tensors' dtype
        beta, alpha = (bool(n) if product.dtype is bool_ else int(n) for n in (beta, alpha))
    scaled = product if alpha == 1 else product * alpha
    return add(scaled, input, alpha=beta) if beta else scaled


@export(method=True)
@lowers_on_gpu
def mv(input: Tensor, vec: Tensor) -> Tensor:
    expect_dims("mv", 2, input=input)
    expect_dims("mv", 1, vec=vec)
    return matmul(input, vec)


@export(method=True)
@lowers
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    expect_dims("addmm", 2, mat1=mat1, mat2=mat2)
    if beta == alpha == 1 and input.shape == mat2.shape[1:] and mat1.shape[1] == len(mat2):
        return linear(mat1, mat2.t(), input)
    return _added("addmm", input, mm, mat1, mat2, beta, alpha)


@export(method=True, inplace=True)
@lowers_on_gpu
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    return _added("addmv", input, mv, mat, vec, beta, alpha)


@export(method=True, inplace=True)
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    return _added("addr", input, outer, vec1, vec2, beta, alpha)


@export(method=True, inplace=True)
@lowers
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    return _added("baddbmm", input, bmm, batch1, batch2, beta, alpha)


@export(method=True, inplace=True)
@lowers
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    expect_dims("addbmm", 3, batch1=batch1, batch2=batch2)
    summed = partial(tensordot, dims=([0, 2], [0, 1]))
    return _added("addbmm", input, summed, batch1, batch2, beta, alpha)


@export(method=True)
def inner(input: Tensor, other: Tensor) -> Tensor:
    return tensordot(input, other, ([-1], [-1])) if input.ndim and other.ndim else input * other


@export(method=True)
def kron(input: Tensor, other: Tensor) -> Tensor:
    ndim = max(input.ndim, other.ndim)
    a, b = ((*[1] * (ndim - x.ndim), *x.shape) for x in (input, other))
    left, right = [m for n in a for m in (n, 1)], [m for n in b for m in (1, n)]
    return (input.reshape(left) * other.reshape(right)).reshape([m * n for m, n in zip(a, b)])


@export(method=True)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Take the cross product along `dim`, or along the first dim of size 3."""
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    if input.ndim != other.ndim or not input.size(dim) == other.size(dim) == 3:
        raise ShapeError(
            f"cross: {tuple(input.shape)} and {tuple(other.shape)} need equally many dims, "
            f"and the size 3 in dim {dim}."
        )
    a, b = input.unbind(dim), other.unbind(dim)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)
