"""Norms, powers and ranks of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from nnframe.core.casts import widens
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.binary import where
from nnframe.ops.creation import eye
from nnframe.ops.reduction import Dims, axes
from nnframe.ops.solvers import check_matrices, eigh, inv, svd


def svdvals(A: Tensor) -> Tensor:
    return svd(A, False).S


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    return eigh(A, UPLO).eigenvalues


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    return x.norm(ord, dim, keepdim, dtype=dtype)


def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    check_matrices("matrix_norm", A, square=False)
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf) or len(dim) != 2:
        raise ArgumentError(
            f'linalg.matrix_norm: expected two dims and the order "fro", "nuc", ±1, ±2 or ±inf, '
            f"not {dim} and {ord!r}."
        )
    x = A.to(dtype=dtype).movedim(dim, (-2, -1))
    if isinstance(ord, str):
        result = x.norm(2, (-2, -1)) if ord == "fro" else svdvals(x).sum(-1)
    else:
        sizes = svdvals(x) if abs(ord) == 2 else x.abs().sum(-2 if abs(ord) == 1 else -1)
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    gone = axes("matrix_norm", tuple(dim), A)
    return (
        result.reshape([1 if i in gone else n for i, n in enumerate(A.shape)])
        if keepdim
        else result
    )


def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A matrix norm over two dims, and otherwise a vector norm."""
    pair = (0, 1) if dim is None and A.ndim == 2 else dim
    if ord is not None and isinstance(pair, Sequence) and len(pair) == 2:
        return matrix_norm(A, ord, pair, keepdim, dtype=dtype)
    if isinstance(ord, str) or (ord is not None and dim is None and A.ndim != 1):
        raise ArgumentError(
            f"linalg.norm: pass the dims for the order {ord!r} of a {tuple(A.shape)} tensor."
        )
    return A.norm(ord, dim, keepdim, dtype=dtype)


def _significant(A: Tensor, values: Tensor, atol: float | None, rtol: float | None) -> Tensor:
    if rtol is None:
        rtol = 0 if atol else 2.0 ** (-52 if A.dtype.itemsize == 8 else -23) * max(A.shape[-2:])
    return values > (values[..., :1] * rtol).clamp(min=atol or 0)


def matrix_rank(
    A: Tensor, *, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> Tensor:
    return _significant(A, svdvals(A.detach()), atol, rtol).sum(-1)


@widens
def pinv(
    A: Tensor, *, atol: float | None = None, rtol: float | None = None, hermitian: bool = False
) -> Tensor:
    u, s, vh = svd(A, False)
    kept = _significant(A, s.detach(), atol, rtol)
    return vh.mT * where(kept, 1 / where(kept, s, 1), 0).unsqueeze(-2) @ u.mT


def matrix_power(A: Tensor, n: int) -> Tensor:
    check_matrices("matrix_power", A if A.is_floating_point() else A.float())
    if n < 0:
        return matrix_power(inv(A), -n)
    if n < 2:
        return (
            A if n else eye(A.shape[-1], dtype=A.dtype, device=A.device).expand(A.shape)
        ).clone()
    half = matrix_power(A, n // 2)
    return half @ half @ A if n % 2 else half @ half


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """From left to right."""
    return reduce(Tensor.matmul, tensors)
