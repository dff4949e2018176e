"""Matrices that are built from vectors: Vandermonde's, and products of Householder reflectors."""

from __future__ import annotations

from nnframe.core.autocast import widens
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import check_counts, check_matrices, expect_dims, same_dtype
from nnframe.ops.creation import eye, iota
from nnframe.ops.linalg.solvers import solve
from nnframe.ops.registry import export


def _powers(x: Tensor, count: int) -> Tensor:
    base = x if x.dtype.is_inexact else x.long()
    return base.unsqueeze(-1) ** iota(count, x.device)


@export(only="linalg", name="vander")
def increasing_powers(x: Tensor, *, N: int | None = None) -> Tensor:
    x = x if x.ndim else x.view(1)
    check_counts("linalg.vander", least=2, N=(N := x.shape[-1] if N is None else N))
    return _powers(x, N)


@export
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    expect_dims("vander", 1, x=x)
    check_counts("vander", least=0, N=(N := len(x) if N is None else N))
    return _powers(x, N) if increasing else _powers(x, N).flip(1)


@export(name="orgqr", method=True, also="linalg.householder_product")
@widens
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """Multiply the reflectors `I - tau[j] v vᵀ`, whose vectors lie below the diagonal of A.

    The compact WY form, `I - V T Vᵀ`, needs no loop over them.
    """
    op = "linalg.householder_product"
    check_matrices("householder_product", A, square=False)
    same_dtype(op, False, A=A._spec, tau=tau._spec)
    *batch, m, n = A.shape
    if not tau.ndim or list(tau.shape[:-1]) != batch or not m >= n >= tau.shape[-1]:
        raise ShapeError(
            f"{op}: expected A (..., m, n) and tau (..., k) with m >= n >= k, but they are "
            f"{tuple(A.shape)} and {tuple(tau.shape)}."
        )
    k, identity = tau.shape[-1], eye(m, n, dtype=A.dtype.compute, device=A.device)
    v = A[..., :k].tril(-1) + identity[:, :k]
    scaled = v.mH * tau.unsqueeze(-1)
    return (identity - v @ solve(identity[:k, :k] + (scaled @ v).triu(1), scaled[..., :n])).to(
        A.dtype
    )
