"""The randomised SVD and PCA, by subspace iteration (Halko, Martinsson and Tropp, 2011)."""

from __future__ import annotations

from nnframe.core.autocast import widens
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.checks import check_counts, check_matrices
from nnframe.ops.linalg.solvers import qr, svd
from nnframe.ops.registry import export
from nnframe.ops.sampling.factories import randn

Triple = tuple[Tensor, Tensor, Tensor]


@export(out=False)
@widens
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> Triple:
    """Approximate the first q columns of U and V, and values of S, in the SVD of `A - M`."""
    check_matrices("svd_lowrank", A, square=False)
    q, niter = 6 if q is None else q, 2 if niter is None else niter
    check_counts("svd_lowrank", least=0, q=q, niter=niter)
    a = A if M is None else A - M
    probes = randn(a.shape[-1], min(q, *a.shape[-2:]), dtype=a.dtype, device=a.device)
    basis = qr(a @ probes).Q
    for _ in range(niter):
        basis = qr(a @ qr(a.mH @ basis).Q).Q
    u, s, vh = svd(basis.mH @ a, False)
    return basis @ u, s, vh.mH


@export(out=False)
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Triple:
    """Return `svd_lowrank` of the centred rows. The columns of V are the principal directions."""
    check_matrices("pca_lowrank", A, square=False)
    if q is not None and not 0 <= q <= min(A.shape[-2:]):
        raise ArgumentError(
            f"pca_lowrank: q must be from 0 to the shorter side of {tuple(A.shape)}, not {q}."
        )
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
