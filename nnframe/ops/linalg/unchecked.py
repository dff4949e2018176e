"""The `_ex` solvers, which report each matrix's failure in `info` instead of raising.

`info` is LAPACK's: 0, or the column, counted from 1, at which the factorisation failed.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nnframe.core import dtypes
from nnframe.core.autocast import widens
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import LinAlgError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import check_matrices
from nnframe.ops.elementwise.binary import where
from nnframe.ops.linalg.lu import doolittle, first_failure
from nnframe.ops.linalg.solvers import CHOLESKY, inv, solve
from nnframe.ops.registry import export


class CholeskyWithInfo(NamedTuple):
    L: Tensor
    info: Tensor


class InverseWithInfo(NamedTuple):
    inverse: Tensor
    info: Tensor


class SolutionWithInfo(NamedTuple):
    result: Tensor
    info: Tensor


def _cholesky_or_nan(call: Call, a: Array) -> Array:
    """Where the library gives up on a batch, go column by column, with NaN from a failure on."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(a)
    lower = np.tril(a)
    for j in range(a.shape[-1]):
        column = lower[..., j:, j] - (lower[..., j:, :j] @ lower[..., j, :j, None].conj())[..., 0]
        lower[..., j:, j] = column / np.sqrt(column[..., :1].real)
    return lower


def _zero_pivots(call: Call, a: Array) -> Array:
    """Let the library say which matrices are singular, and only then look for the columns."""
    is_singular = np.linalg.slogdet(a)[0] == 0
    zeros = np.zeros(a.shape[:-1], bool, like=a)
    if is_singular.any():
        zeros = doolittle(a)[0].diagonal(0, -2, -1) == 0
        zeros[..., -1] = True  # in case our rounding differs from the library's
    zeros &= is_singular[..., None]
    return zeros


CHOLESKY_OR_NAN = Op(
    "cholesky_ex",
    CHOLESKY.shapes,
    _cholesky_or_nan,
    cupy=_cholesky_or_nan,
    gradients=CHOLESKY.gradients,
    takes_complex=True,
)
ZERO_PIVOTS = Op(
    "zero_pivots",
    lambda _, a: a.new(a.shape[:-1], dtypes.bool_),
    _zero_pivots,
    cupy=_zero_pivots,
    takes_complex=True,
)


@export(only="linalg")
@widens
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyWithInfo:
    check_matrices("cholesky_ex", A)
    lower = apply(CHOLESKY_OR_NAN, ((A.mT if upper else A).to(A.dtype.compute),))
    info = first_failure(~lower.diagonal(0, -2, -1).isfinite())
    if check_errors:
        assert_all(info == 0, "linalg.cholesky_ex: a matrix is not positive definite.", LinAlgError)
    return CholeskyWithInfo((lower.mT if upper else lower).to(A.dtype), info)


def _made_regular(op: str, A: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    """Fill each singular matrix with NaN, which the solvers pass on without raising."""
    info = first_failure(apply(ZERO_PIVOTS, (A.detach().to(A.dtype.compute),)))
    if check_errors:
        assert_all(info == 0, f"linalg.{op}: a matrix is singular.", LinAlgError)
    return where(info[..., None, None] == 0, A, math.nan), info


@export(only="linalg")
@widens
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseWithInfo:
    check_matrices("inv_ex", A)
    regular, info = _made_regular("inv_ex", A, check_errors)
    return InverseWithInfo(inv(regular), info)


@export(only="linalg")
@widens
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> SolutionWithInfo:
    check_matrices("solve_ex", A)
    regular, info = _made_regular("solve_ex", A if left else A.mT, check_errors)
    return SolutionWithInfo(solve(regular if left else regular.mT, B, left=left), info)
