"""Systems of equations and factorisations, by NumPy's solvers and by CuPy's.

Each takes a matrix or a batch of them. A GPU waits for these, so that a singular matrix can raise.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nnframe.core.autocast import widens
from nnframe.core.dispatch import apply
from nnframe.core.modes import are_reads_costly, is_transposing
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError, LinAlgError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.check_sites import announce_check
from nnframe.ops.checks import check_matrices, same_dtype
from nnframe.ops.creation import eye
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.registry import export
from nnframe.ops.shape.join import cat

Grads = Sequence[Tensor | None]


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class LogDeterminant(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _solver(name: str, shapes: Callable[..., Any], failure: str, **rules: Any) -> Op:
    """Make the op for NumPy's and CuPy's function `name`. Its attributes are more arguments."""

    def run(call: Call, *arrays: Any) -> Any:
        try:
            return getattr(np.linalg, name)(*arrays, *call.attrs)  # which hands CuPy's to CuPy
        except np.linalg.LinAlgError:
            raise LinAlgError(f"linalg.{name}: the {call.inputs[0]} matrix {failure}.") from None

    return Op(name, shapes, run, cupy=run, takes_complex=True, **rules)


def _run(op: Op, a: Tensor, *others: Tensor, attrs: Any = ()) -> Any:
    """Apply a solver in float32 at least, and convert the results back."""
    announce_check()
    results = apply(op, [x.to(x.dtype.compute) for x in (a, *others)], attrs)
    if a.is_complex():
        return results
    return results.to(a.dtype) if isinstance(results, Tensor) else [x.to(a.dtype) for x in results]


def _symmetric(x: Tensor) -> Tensor:
    return (x + x.mH) / 2


def mirrored(x: Tensor) -> Tensor:
    """Return the symmetric or Hermitian matrix that has the lower triangle of `x`."""
    both = x.tril() + x.tril(-1).mH
    return _symmetric(both) if x.is_complex() else both  # whose diagonal is real


def _solve_vjp(call: Call, needs: Any, grads: Grads, a: Tensor, b: Tensor, x: Tensor) -> Grads:
    db = apply(SOLVE, (a.mH, grads[0]), ())  # type: ignore[arg-type]
    return -db @ x.mH, db


def _cholesky_vjp(g: Tensor, out: Tensor) -> Tensor:
    inner = mirrored(out.mH @ g) / 2
    return solve(out.mH, solve(out.mH, inner).mH)


def _slogdet_vjp(call: Call, needs: Any, grads: Grads, a: Tensor, sign: Tensor) -> Grads:
    by_sign, g = grads
    if by_sign is not None and a.is_complex():  # the sign turns with the phase of the determinant
        g = 1j * (sign.conj() * by_sign).imag + (0 if g is None else g)
    return [None if g is None else g[..., None, None] * inv(a).mH]


def _reciprocal_gaps(values: Tensor) -> Tensor:
    """Return 1 / (values[j] - values[i]), and 0 where they are equal."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    return where(gaps == 0, 0, 1 / where(gaps == 0, 1, gaps))


def _undetermined(values: Tensor, g: Tensor | None) -> Tensor | int:
    """Return NaN for each pair of equal values that has a gradient, and 0 elsewhere.

    A function of both values and vectors, such as a matrix logarithm, needs its second derivative
    there, which the first-order gradients do not hold.
    """
    if g is None:
        return 0
    apart = eye(values.shape[-1], device=values.device) == 0
    tied = (values.unsqueeze(-2) == values.unsqueeze(-1)) & apart & (g != 0).unsqueeze(-1)
    return where(tied, math.nan, values.new_zeros(()))


def _check_phases(op: str, *turns: Tensor) -> None:
    """Refuse a loss that depends on the phases of complex vectors, which are arbitrary."""
    if turns and turns[0].is_complex() and turns[0].numel() and not is_transposing():
        total = reduce(Tensor.add, turns).detach()
        size = reduce(Tensor.add, (turn.detach().abs().amax((-2, -1)) for turn in turns))
        assert_all(
            ~(total.diagonal(0, -2, -1).imag.abs() > 1e-2 + 1e-3 * size.unsqueeze(-1)),
            f"linalg.{op}: complex vectors are only defined up to a phase, and the loss depends "
            "on that phase, so it has no gradient. Use their absolute values or their projectors.",
            AutogradError,
        )


def _eigh_vjp(call: Call, needs: Any, grads: Grads, a: Tensor, w: Tensor, v: Tensor) -> Grads:
    gw, gv = grads
    inner: Any = 0 if gw is None else gw.diag_embed()
    if gv is not None:
        _check_phases("eigh", turn := v.mH @ gv)
        inner = inner + _symmetric(turn * _reciprocal_gaps(w)) + _undetermined(w, gw)
    return [v @ inner.to(v.dtype) @ v.mH]


def _eig_shapes(attrs: Any, a: Spec) -> list[Spec]:
    return [a.new(shape, a.dtype.to_complex()) for shape in (a.shape[:-1], a.shape)]


def _eig_vjp(call: Call, needs: Any, grads: Grads, a: Tensor, w: Tensor, v: Tensor) -> Grads:
    """Follow Boeddeker et al. (2017). The vectors have length 1, so a stretch has no gradient."""
    gw, gv = grads
    inner: Any = 0 if gw is None else gw.diag_embed()
    if gv is not None:
        _check_phases("eig", turn := v.mH @ gv)
        stretch = v.mH @ v * turn.diagonal(0, -2, -1).real.unsqueeze(-2)
        inner = inner + (turn - stretch) * _reciprocal_gaps(w).conj() + _undetermined(w, gw)
    result = solve(v.mH, inner @ v.mH)
    return [result if a.is_complex() else result.real]


def _svd_vjp(call: Call, needs: Any, grads: Grads, a: Tensor, *factors: Tensor) -> Grads:
    """Follow Townsend (2016). Columns beyond the singular values count as constants.

    Its 1 / (s[j]² - s[i]²) is split into partial fractions, as the one over s[i] + s[j] holds at
    equal values too.
    """
    (gu, gs, gvh), (u, s, vh), k = grads, factors, min(a.shape[-2:])
    u, v = u[..., :k], vh[..., :k, :].mH
    result: Any = 0 if gs is None else u * gs.unsqueeze(-2) @ v.mH
    turns = []
    for own, other, g in (u, v, gu), (v, u, None if gvh is None else gvh.mH):
        if g is not None:
            turn, sums = own.mH @ g[..., :k], s.unsqueeze(-2) + s.unsqueeze(-1)
            turns.append(turn)
            weights = (_reciprocal_gaps(s) + 1 / where(sums == 0, math.inf, sums)) / 2
            part = own @ ((turn - turn.mH) * weights + _undetermined(s, gs))
            if own.shape[-2] > k:
                part = part + (g[..., :k] - own @ turn) / s.unsqueeze(-2)
            result = result + (part @ other.mH if own is u else other @ part.mH)
    _check_phases("svd", *turns)
    return [result]


def _cofactors(a: Tensor) -> Tensor:
    """Return the conjugate of the cofactor matrix by the SVD, which needs no inverse."""
    u, s, vh = svd(a)
    others = where(eye(a.shape[-1], device=a.device) == 0, s.unsqueeze(-2), 1).prod(-1)
    sign = slogdet(u @ vh if a.is_complex() else (u @ vh).detach()).sign.conj()
    return u * (sign.unsqueeze(-1) * others).unsqueeze(-2) @ vh


def _det(attrs: None, a: Tensor) -> Tensor:
    sign, logarithm = slogdet(a)
    return sign * logarithm.exp()


def _det_vjp(g: Tensor, a: Tensor, out: Tensor) -> Tensor:
    """Use Jacobi's formula, and the cofactors for the singular matrices of a batch."""
    g, out = g[..., None, None], out[..., None, None].conj()
    singular = out == 0
    if not are_reads_costly() and not singular.any():
        return g * out * inv(a).mH
    identity = eye(a.shape[-1], dtype=a.dtype, device=a.device)
    regular = out * inv(where(singular, identity, a)).mH
    return g * where(singular, _cofactors(where(singular, a, identity)), regular)


def _svd_shapes(attrs: tuple[bool], a: Spec) -> list[Spec]:
    (*batch, m, n), k = a.shape, min(a.shape[-2:])
    shapes = [(m, m), (k,), (n, n)] if attrs[0] else [(m, k), (k,), (k, n)]
    kinds = a.dtype, a.dtype.to_real(), a.dtype
    return [a.new((*batch, *shape), dtype) for shape, dtype in zip(shapes, kinds)]


def _qr_shapes(attrs: tuple[str], a: Spec) -> list[Spec]:
    *batch, m, n = a.shape
    k = m if attrs[0] == "complete" else min(m, n)
    return [a.new((*batch, m, k)), a.new((*batch, k, n))]


def _qr_vjp(call: Call, needs: Any, grads: Grads, a: Tensor, q: Tensor, r: Tensor) -> Grads:
    """Follow Roberts and Roberts (2020). A wide matrix's other columns are Q times R's."""
    if (k := q.shape[-1]) > a.shape[-1]:
        raise AutogradError(
            'linalg.qr: the extra columns of mode="complete" are not unique, so it has no '
            'gradient. Use mode="reduced".'
        )
    gq, gr = (x.new_zeros(x.shape) if g is None else g for g, x in zip(grads, (q, r)))
    gq = gq + a[..., k:] @ gr[..., k:].mH
    inner = mirrored(r[..., :k] @ gr[..., :k].mH - gq.mH @ q)
    square = solve(r[..., :k].mH, gq + q @ inner, left=False)
    return [cat([square, q @ gr[..., k:]], -1)]


def _like_last(attrs: Any, *specs: Spec) -> Spec:
    return specs[-1].new(specs[-1].shape)


_SINGULAR, _STUCK = "is singular", "holds NaN or infinity, or is too ill-conditioned"
SOLVE: Op = _solver("solve", _like_last, _SINGULAR, backward=_solve_vjp, keeps=(0,))
INV = _solver("inv", _like_last, _SINGULAR, gradients=(lambda g, out: -out.mH @ g @ out.mH,))
CHOLESKY = _solver("cholesky", _like_last, "is not positive definite", gradients=(_cholesky_vjp,))
SLOGDET = _solver(
    "slogdet",
    lambda _, a: [a.new(a.shape[:-2]), a.new(a.shape[:-2], a.dtype.to_real())],
    _STUCK,
    backward=_slogdet_vjp,
    keeps=(0,),
)
EIGH = _solver(
    "eigh",
    lambda _, a: [a.new(a.shape[:-1], a.dtype.to_real()), a.new(a.shape)],
    _STUCK,
    backward=_eigh_vjp,
    keeps=(0, 1),
)
EIG = _solver("eig", _eig_shapes, _STUCK, backward=_eig_vjp, keeps=(0, 1))
DET = Op(
    "det",
    lambda _, a: a.new(a.shape[:-2]),
    forward=_det,
    operands="a -> out",
    gradients=(_det_vjp,),
    takes_complex=True,
)
SVD_OP = _solver("svd", _svd_shapes, _STUCK, backward=_svd_vjp, keeps=(0, 1, 2))
QR_OP = _solver("qr", _qr_shapes, _STUCK, backward=_qr_vjp, keeps=(0, 1))


@export(only="linalg")
@widens
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Solve `A @ X == B`, or `X @ A == B` if not `left`. B may hold vectors."""
    check_matrices("solve", A)
    same_dtype("linalg.solve", False, A=A._spec, B=B._spec)
    if not left:
        return solve(A.mT, B.mT).mT
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        return solve(A, B.unsqueeze(-1).expand(*A.shape[:-2], -1, 1)).squeeze(-1)
    if B.shape[-2:-1] != A.shape[-1:]:
        raise ShapeError(
            f"linalg.solve: A is {tuple(A.shape)}, so B needs its rows, but is {tuple(B.shape)}."
        )
    batch = broadcast_shape("linalg.solve", A.shape[:-2], B.shape[:-2])
    result: Tensor = _run(SOLVE, A.expand(*batch, -1, -1), B.expand(*batch, -1, -1))
    return result


@export(name="inverse", method=True, also="linalg.inv")
@widens
def inv(A: Tensor) -> Tensor:
    check_matrices("inv", A)
    result: Tensor = _run(INV, A)
    return result


@export(only="linalg")
@widens
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    check_matrices("cholesky", A)
    lower: Tensor = _run(CHOLESKY, A.mT if upper else A)
    failure = "linalg.cholesky: the matrix holds NaN, so it is not positive definite."
    assert_all(lower == lower, failure, LinAlgError)
    return lower.mT if upper else lower


@export(method=True, also="linalg")
@widens
def slogdet(A: Tensor) -> LogDeterminant:
    check_matrices("slogdet", A)
    if not A.shape[-1]:
        return LogDeterminant(A.new_ones(A.shape[:-2]), A.real.sum((-2, -1)))
    return LogDeterminant(*_run(SLOGDET, A))


@export(method=True, also="linalg")
@widens
def det(A: Tensor) -> Tensor:
    check_matrices("det", A)
    result: Tensor = _run(DET, A, attrs=None)
    return result


@export(method=True)
def logdet(input: Tensor) -> Tensor:
    sign, logarithm = slogdet(input)
    if input.is_complex():
        return sign.log() + logarithm
    return where(sign < 0, math.nan, logarithm)


@export(only="linalg")
@widens
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    check_matrices("eigh", A)
    if UPLO.upper() not in ("L", "U"):
        raise ArgumentError(f'linalg.eigh: UPLO is "L" or "U", not {UPLO!r}.')
    return Eigen(*_run(EIGH, A, attrs=(UPLO.upper(),)))


@export(only="linalg")
@widens
def eig(A: Tensor) -> Eigen:
    """Return the complex eigenvalues, in no set order, and right eigenvectors of length 1.

    A GPU's matrices go through the host, as only recent versions of cuSOLVER have this solver.
    """
    check_matrices("eig", A)
    matrices = (A.cpu() if A.is_cuda else A).to(A.dtype.compute)
    return Eigen(*(x.to(A.device) for x in apply(EIG, (matrices,), ())))


def _identities(A: Tensor, n: int) -> Tensor:
    return eye(n, dtype=A.dtype, device=A.device).expand(*A.shape[:-2], -1, -1).clone()


@export(only="linalg")
@widens
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    check_matrices("svd", A, square=False)
    if not A.numel() and full_matrices:
        u, vh = (_identities(A, n) for n in A.shape[-2:])
        return SVD(u, svd(A, False).S, vh)
    return SVD(*_run(SVD_OP, A, attrs=(bool(full_matrices),)))


@export(only="linalg")
@widens
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """Return the QR decomposition. With the mode "r", Q is empty."""
    check_matrices("qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f'linalg.qr: mode is "reduced", "complete" or "r", not {mode!r}.')
    if mode == "r":
        return QR(A.new_empty(0), qr(A).R)
    if not A.numel() and mode == "complete":
        return QR(_identities(A, A.shape[-2]), A.clone())
    return QR(*_run(QR_OP, A, attrs=(mode,)))
