"""The LU factorisation with partial pivoting, and the systems that its factors solve.

NumPy has none, so it is a loop over columns, on NumPy's arrays or CuPy's.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nnframe.core import dtypes
from nnframe.core.autocast import widens
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, LinAlgError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import check_matrices, same_dtype
from nnframe.ops.creation import eye, iota
from nnframe.ops.linalg.matrix_functions import solve_triangular
from nnframe.ops.linalg.solvers import Grads
from nnframe.ops.registry import export
from nnframe.ops.shape.pad import pad


class Factors(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class Packed(NamedTuple):
    LU: Tensor
    pivots: Tensor


class PackedWithInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


def _swap_rows(batch: Array, row: int, others: Array) -> None:
    each = np.arange(len(batch), like=batch)
    batch[:, row], batch[each, others] = batch[each, others], batch[:, row].copy()


def doolittle(matrices: Array, pivot: bool = True) -> tuple[Array, Array]:
    """Return L and U in one matrix, and for each column the row, from 1, that was swapped in."""
    *batch, m, n = matrices.shape
    a = matrices.reshape(-1, m, n).copy()
    pivots = np.empty((len(a), min(m, n)), np.int32, like=a)
    for j in range(min(m, n)):
        a[:, j:, j : j + 1] -= a[:, j:, :j] @ a[:, :j, j : j + 1]
        column = a[:, j:, j]
        sizes = abs(column.real) + abs(column.imag) if a.dtype.kind == "c" else abs(column)
        pivots[:, j] = j + sizes.argmax(1) if pivot else j
        _swap_rows(a, j, pivots[:, j])
        a[:, j + 1 :, j] /= np.where(a[:, j:, j].any(1), a[:, j, j], 1)[:, None]
        a[:, j : j + 1, j + 1 :] -= a[:, j : j + 1, :j] @ a[:, :j, j + 1 :]
    return a.reshape(matrices.shape), pivots.reshape(*batch, -1) + 1


def _row_order(call: Call, pivots: Array, rows: Array) -> Array:
    order, swaps = rows.reshape(-1, rows.shape[-1]).copy(), pivots.reshape(-1, pivots.shape[-1])
    for j in range(swaps.shape[1]):
        _swap_rows(order, j, swaps[:, j].clip(1, order.shape[1]) - 1)
    return order.reshape(rows.shape)


def _permutation(pivots: Tensor, m: int, like: Tensor) -> Tensor:
    rows = iota(m, pivots.device).expand(*pivots.shape[:-1], m)
    order = apply(ROW_ORDER, (pivots, rows)) if pivots.numel() else rows
    return (rows.unsqueeze(-1) == order.unsqueeze(-2)).to(like.dtype)


def _lu_vjp(call: Call, needs: Any, grads: Grads, a: Tensor, lu: Tensor, pivots: Tensor) -> Grads:
    """Complete both factors to squares with the identity, which covers wide and tall matrices."""
    if (g := grads[0]) is None:
        return [None]
    m, n = a.shape[-2:]
    lower = pad(lu, (0, m - n)).tril(-1) + eye(m, dtype=a.dtype, device=a.device)
    upper = pad(lu, (0, 0, 0, n - m)).triu() + (iota(n, a.device) >= m).diag()
    inner = (lower.mH @ g.tril(-1)).tril(-1) + (g.triu() @ upper.mH).triu()
    inner = solve_triangular(upper.mH, inner, upper=False, left=False)
    return [_permutation(pivots, m, a) @ solve_triangular(lower.mH, inner, upper=True)]


def _lu_shapes(pivot: bool, a: Spec) -> list[Spec]:
    return [a.new(a.shape), a.new((*a.shape[:-2], min(a.shape[-2:])), dtypes.int32)]


def _lu(call: Call, a: Array) -> tuple[Array, Array]:
    return doolittle(a, call.attrs)


LU = Op("lu", _lu_shapes, _lu, cupy=_lu, backward=_lu_vjp, keeps=(0, 1), takes_complex=True)
ROW_ORDER = Op(
    "row_order", lambda _, pivots, rows: rows.new(rows.shape), _row_order, cupy=_row_order
)


def first_failure(failed: Tensor) -> Tensor:
    """Return LAPACK's `info`: where the last dim is first true, counted from 1, or else 0."""
    return ((failed.cumsum(-1) == 0).sum(-1) + 1).int() * failed.any(-1)


def _factor(op: str, A: Tensor, pivot: bool, check_errors: bool) -> PackedWithInfo:
    check_matrices(op, A, square=False)
    lu, pivots = apply(LU, (A.to(A.dtype.compute),), bool(pivot))
    info = first_failure(lu.diagonal(0, -2, -1) == 0)
    if check_errors:
        message = f"linalg.{op}: a pivot is 0, so the factors solve no system. See lu_factor_ex."
        assert_all(info == 0, message, LinAlgError)
    return PackedWithInfo(lu.to(A.dtype), pivots, info)


@export(only="linalg")
@widens
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> PackedWithInfo:
    return _factor("lu_factor_ex", A, pivot, check_errors)


@export(only="linalg")
@widens
def lu_factor(A: Tensor, *, pivot: bool = True) -> Packed:
    return Packed(*_factor("lu_factor", A, pivot, check_errors=True)[:2])


@export(only="linalg")
@widens
def lu(A: Tensor, *, pivot: bool = True) -> Factors:
    """Return the factors of `A = P @ L @ U`. Without pivoting, P is empty."""
    return lu_unpack(*_factor("lu", A, pivot, check_errors=False)[:2], unpack_pivots=pivot)


def _check_pivots(op: str, packed: Tensor, pivots: Tensor) -> None:
    if pivots.dtype is not dtypes.int32:
        raise DTypeError(f"{op}: the pivots must be int32, not {pivots.dtype.name}.")
    if pivots.shape != (wanted := (*packed.shape[:-2], min(packed.shape[-2:]))):
        raise ShapeError(
            f"{op}: factors of shape {tuple(packed.shape)} need pivots of shape {wanted}, "
            f"not {tuple(pivots.shape)}."
        )
    are_rows = (pivots >= 1) & (pivots <= packed.shape[-2])
    assert_all(are_rows, f"{op}: each pivot must name a row, counted from 1 as lu_factor does.")


@export
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Factors:
    """Split the result of `lu_factor` into P, L and U. Those that are not wanted are empty."""
    check_matrices("lu_unpack", LU_data, square=False)
    m, k = LU_data.shape[-2], min(LU_data.shape[-2:])
    p, lower, upper = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        _check_pivots("lu_unpack", LU_data, LU_pivots)
        p = _permutation(LU_pivots, m, LU_data)
    if unpack_data:
        lower = LU_data[..., :k].tril(-1) + eye(m, k, dtype=p.dtype, device=p.device)
        upper = LU_data[..., :k, :].triu()
    return Factors(p, lower, upper)


@export(only="linalg")
@widens
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """Solve `A @ X == B` from the result of `lu_factor(A)`. With `adjoint`, use `A.mH`."""
    op = "linalg.lu_solve"
    check_matrices("lu_solve", LU)
    check_matrices("lu_solve", B, square=False)
    same_dtype(op, False, LU=LU._spec, B=B._spec)
    _check_pivots(op, LU, pivots)
    if B.shape[-2 if left else -1] != LU.shape[-1]:
        raise ShapeError(
            f"{op}: LU is {tuple(LU.shape)}, so B needs as many {'rows' if left else 'columns'}, "
            f"but is {tuple(B.shape)}."
        )
    p, b = _permutation(pivots, LU.shape[-1], LU), B if left else B.mH
    if adjoint == left:
        y = solve_triangular(LU.mH, b, upper=False)
        x = p @ solve_triangular(LU.mH, y, upper=True, unitriangular=True)
    else:
        y = solve_triangular(LU, p.mH @ b, upper=False, unitriangular=True)
        x = solve_triangular(LU, y, upper=True)
    return x if left else x.mH
