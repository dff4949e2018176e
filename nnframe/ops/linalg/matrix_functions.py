"""Norms, powers, ranks and pseudo-inverses of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnframe.core.autocast import widens
from nnframe.core.dispatch import apply
from nnframe.core.dtypes import DType, complex128, float64
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import check_matrices, same_dtype
from nnframe.ops.complex.views import real
from nnframe.ops.copy import contiguous
from nnframe.ops.creation import eye
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.linalg.solvers import eig, eigh, inv, mirrored, slogdet, solve, svd
from nnframe.ops.reduce.reduction import Dims, axes
from nnframe.ops.registry import export

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


@export(only="linalg")
def svdvals(A: Tensor) -> Tensor:
    return svd(A, False).S


@export(only="linalg")
def eigvals(A: Tensor) -> Tensor:
    return eig(A).eigenvalues


@export(only="linalg")
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    return eigh(A, UPLO).eigenvalues


@export(only="linalg")
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    return x.norm(ord, dim, keepdim, dtype=dtype)


@export(only="linalg")
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    check_matrices("matrix_norm", A, square=False)
    if ord not in _ORDERS or len(dim) != 2:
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


@export(only="linalg")
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return a matrix norm over two dims, and otherwise a vector norm."""
    pair = (0, 1) if dim is None and A.ndim == 2 else dim
    if ord is not None and isinstance(pair, Sequence) and len(pair) == 2:
        return matrix_norm(A, ord, pair, keepdim, dtype=dtype)
    if isinstance(ord, str) or (ord is not None and dim is None and A.ndim != 1):
        raise ArgumentError(
            f"linalg.norm: pass the dims for the order {ord!r} of a {tuple(A.shape)} tensor."
        )
    return A.norm(ord, dim, keepdim, dtype=dtype)


@export(only="linalg")
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """Return the condition number in the norm `p`, which is infinite for a singular matrix."""
    check_matrices("cond", A, square=p not in (None, 2, -2))
    if p is not None and p not in _ORDERS:
        raise ArgumentError(f'linalg.cond: p is "fro", "nuc", ±1, ±2 or ±inf, not {p!r}.')
    if not A.numel():
        return real(A).sum((-2, -1))
    if p is None or p in (2, -2):
        values = svdvals(A)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    is_singular = slogdet(A.detach()).sign == 0
    identity = eye(A.shape[-1], dtype=A.dtype, device=A.device)
    regular = where(is_singular[..., None, None], identity, A)
    return where(is_singular, math.inf, matrix_norm(regular, p) * matrix_norm(inv(regular), p))


@export(only="linalg")
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Solve a triangular system by running the general solver on the triangle."""
    check_matrices("solve_triangular", A)
    check_matrices("solve_triangular", B, square=False)
    triangle = A.triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    if unitriangular:
        triangle = triangle + eye(A.shape[-1], dtype=A.dtype, device=A.device)
    matrices = B.expand(*broadcast_shape("solve_triangular", A.shape[:-2], B.shape[:-2]), -1, -1)
    return solve(triangle, matrices, left=left)


Tolerance = Tensor | float | None  # a tensor has one for each matrix


def _significant(A: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    def column(tolerance: Tensor | float) -> Tensor:
        given = tolerance if isinstance(tolerance, Tensor) else values.new_full((), tolerance)
        return given.detach()[..., None]

    floor = column(0 if atol is None else atol)
    rounding = 2.0 ** (-52 if A.dtype.to_real().itemsize == 8 else -23) * max(A.shape[-2:])
    share = where(floor > 0, 0, column(rounding)) if rtol is None else column(rtol)
    return values > (values[..., :1] * share).maximum(floor)


@export(only="linalg")
def matrix_rank(
    A: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """Count the singular values above the tolerances. `tol` is the older form of `atol`."""
    if tol is not None:
        atol, rtol = tol, 0
    check_matrices("matrix_rank", A, square=hermitian)
    matrix = mirrored(A.detach()) if hermitian else A.detach()
    return _significant(A, svdvals(matrix), atol, rtol).sum(-1)


def _pinv(a: Tensor, atol: float | None, rtol: float | None, hermitian: bool) -> Tensor:
    u, s, vh = svd(mirrored(a) if hermitian else a, False)
    kept = _significant(a, s, atol, rtol)
    return vh.mH * where(kept, 1 / where(kept, s, 1), 0).unsqueeze(-2) @ u.mH


def _pinv_vjp(g: Tensor, a: Tensor, out: Tensor) -> Tensor:
    """Follow Golub and Pereyra (1973). Unlike the SVD's VJP, it holds at equal singular values."""
    left, right = g.mH @ out @ out.mH, out.mH @ out @ g.mH
    return left - a @ (out @ left) + right - right @ out @ a - out.mH @ g @ out.mH


PINV = Op(
    "pinv",
    lambda _, a: a.new((*a.shape[:-2], a.shape[-1], a.shape[-2])),
    forward=lambda attrs, a: contiguous(_pinv(a, *attrs)),
    operands="a -> out",
    gradients=(_pinv_vjp,),
    takes_complex=True,
)


@export(name="pinverse", method=True, also="linalg.pinv")
@widens
def pinv(
    A: Tensor,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    atol: float | None = None,
    rtol: float | None = None,
) -> Tensor:
    """Return the pseudo-inverse. `rcond` is the older name of `rtol`."""
    check_matrices("pinv", A, square=hermitian)
    rtol = rtol if rcond is None else rcond
    bounds = (x.item() if isinstance(x, Tensor) else x for x in (atol, rtol))
    result: Tensor = apply(PINV, (A.to(A.dtype.compute),), (*bounds, hermitian))
    return result.to(A.dtype)


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@export(only="linalg")
@widens
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """Find the minimum-norm least-squares solution of `A @ X = B`, by the SVD.

    As in PyTorch, the driver says which of the other results are filled in, and "gels" has no use
    for `rcond`.
    """
    op = "linalg.lstsq"
    check_matrices("lstsq", A, square=False)
    same_dtype(op, False, A=A._spec, B=B._spec)
    if (driver := driver or ("gels" if A.is_cuda else "gelsy")) not in _DRIVERS:
        raise ArgumentError(f"{op}: driver is one of {', '.join(_DRIVERS)}, not {driver!r}.")
    are_vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    b = B.unsqueeze(-1) if are_vectors else B
    if b.shape[-2:-1] != A.shape[-2:-1]:
        raise ShapeError(
            f"{op}: A is {tuple(A.shape)}, so B needs its rows, but is {tuple(B.shape)}."
        )
    is_full = driver == "gels"  # which takes A to be of full rank, however ill-conditioned
    wide = complex128 if A.is_complex() else float64
    x = (pinv(A.to(wide)) @ b.to(wide)).to(A.dtype) if is_full else pinv(A, rtol=rcond) @ b
    values = svdvals(A.detach())
    ranks, (m, n) = _significant(A, values, None, rcond).sum(-1), A.shape[-2:]
    has_residuals = m > n and driver != "gelsy" and (driver == "gels" or bool((ranks == n).all()))
    return LeastSquares(
        x.squeeze(-1) if are_vectors else x,
        ((gap := A @ x - b) * gap.conj()).real.sum(-2) if has_residuals else values.new_empty(0),
        ranks.new_empty(0) if driver == "gels" else ranks,
        values if driver in ("gelsd", "gelss") else values.new_empty(0),
    )


@export(method=True, also="linalg")
def matrix_power(A: Tensor, n: int) -> Tensor:
    check_matrices("matrix_power", A if A.dtype.is_inexact else A.float())
    if n != int(n):
        raise ArgumentError(f"linalg.matrix_power: n must be an integer, not {n!r}.")
    if n < 0:
        return matrix_power(inv(A), -n)
    if n == 0:  # whose gradient is zeros
        identity = eye(A.shape[-1], dtype=A.dtype, device=A.device)
        return where(identity.real >= 0, identity, A)
    if n == 1:
        return A.clone()
    half = matrix_power(A, n // 2)
    return half @ half @ A if n % 2 else half @ half


@export(only="linalg")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """Multiply a chain of matrices in the order that takes the fewest multiplications."""
    dims = [x.ndim for x in tensors]
    if len(dims) < 2 or not {dims[0], dims[-1]} <= {1, 2} or set(dims[1:-1]) - {2}:
        raise ShapeError(
            "linalg.multi_dot: expected two or more matrices, of which the outer ones may be "
            f"vectors, but got {[tuple(x.shape) for x in tensors]}."
        )
    sizes = [math.prod(tensors[0].shape[:-1]), *(len(x) for x in tensors[1:])]
    sizes.append(math.prod(tensors[-1].shape[1:]))
    best = {(i, i + 1): (0, i) for i in range(len(dims))}  # for a range: its cost, and its cut
    for span in range(2, len(dims) + 1):
        for i, j in enumerate(range(span, len(dims) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Tensor:
        cut = best[i, j][1]
        return tensors[i] if j == i + 1 else product(i, cut) @ product(cut, j)

    return product(0, len(dims))
