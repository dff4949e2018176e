"""The factorisations under PyTorch's names from before `linalg`, with their old arguments."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.core.tensor import Tensor
from nnframe.ops.linalg import lu as factors
from nnframe.ops.linalg import solvers
from nnframe.ops.linalg.matrix_functions import solve_triangular
from nnframe.ops.registry import export


class USV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@export(method=True)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return solvers.cholesky(input, upper=upper)


@export(method=True)
def qr(input: Tensor, some: bool = True) -> solvers.QR:
    return solvers.qr(input, "reduced" if some else "complete")


@export(method=True)
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> USV:
    """Return V where `linalg.svd` has its transpose. Without `compute_uv`, U and V are zeros."""
    u, s, vh = solvers.svd(input, compute_uv and not some)
    if compute_uv:
        return USV(u, s, vh.mH)
    u, v = (input.new_zeros(*input.shape[:-2], n, n) for n in input.shape[-2:])
    return USV(u, s, v)


@export(method=True)
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    return factors.lu_factor_ex(A, pivot=pivot)[: 3 if get_infos else 2]


@export(method=True)
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return factors.lu_solve(LU_data, LU_pivots, b)


@export(method=True)
def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolution:
    matrix = A.mT if transpose else A
    x = solve_triangular(matrix, b, upper=upper != transpose, unitriangular=unitriangular)
    return TriangularSolution(x, A.expand(*x.shape[:-2], -1, -1).clone())
