"""Systems of equations in other forms: by a Cholesky factor, or over several dims at once."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.autocast import widens
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import check_counts, check_matrices
from nnframe.ops.linalg.matrix_functions import solve_triangular
from nnframe.ops.linalg.solvers import inv, solve
from nnframe.ops.registry import export


@export(method=True)
@widens
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve `A @ X == input`, where `input2` is the Cholesky factor of A."""
    check_matrices("cholesky_solve", input, square=False)
    check_matrices("cholesky_solve", input2)
    if input.shape[-2] != input2.shape[-1]:
        raise ShapeError(
            f"cholesky_solve: the factor, which comes second, is {tuple(input2.shape)}, so the "
            f"right-hand side needs its rows, but is {tuple(input.shape)}."
        )
    lower = input2.mH if upper else input2
    return solve_triangular(lower.mH, solve_triangular(lower, input, upper=False), upper=True)


@export(method=True)
@widens
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """Invert a matrix, given its Cholesky factor."""
    check_matrices("cholesky_inverse", input)
    inverse = inv(input.mH.tril() if upper else input.tril())
    return inverse.mH @ inverse


def _as_square(op: str, A: Tensor, split: int) -> Tensor:
    rows, columns = math.prod(A.shape[:split]), math.prod(A.shape[split:])
    if rows != columns:
        raise ShapeError(
            f"linalg.{op}: the first {split} dims of {tuple(A.shape)} must hold as many elements "
            f"as the others, not {rows} and {columns}."
        )
    return A.reshape(rows, columns)


@export(only="linalg")
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """Return the inverse under `tensordot` over `ind` dims."""
    check_counts("linalg.tensorinv", ind=ind)
    return inv(_as_square("tensorinv", A, ind)).reshape(*A.shape[ind:], *A.shape[:ind])


@export(only="linalg")
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """Solve `tensordot(A, X, X.ndim) == B`, after moving the `dims` of A to its end."""
    if dims:
        A = A.movedim(dims, tuple(range(-len(dims), 0)))
    return solve(_as_square("tensorsolve", A, B.ndim), B.flatten()).reshape(A.shape[B.ndim :])
