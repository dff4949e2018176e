"""Contractions and solvers."""

import math

from tests.ops.table.rows import N, real, row, small

EQUATIONS = {
    "bij,jk->bik": "ab",
    "...j, jk": "ab",
    "bij,bkj->ikb": "aa",
    "bij,jk,kk->k": "abc",
    "bij->j": "a",
    "kk": "c",
    "i...,jk->...ki": "ab",
    "bij,bij->bi": "aa",
}
row(
    "einsum",
    lambda m, a, b, c: [
        m.einsum(equation, *({"a": a, "b": b, "c": c}[x] for x in operands))
        for equation, operands in EQUATIONS.items()
    ],
    real(N, 2, 4),
    real(4, 5),
    real(5, 5),
    bad=(lambda m, a, b, c: m.einsum("bij,ik", a, b), "i has the sizes 2 and 4"),
)
row(
    "tensordot inner kron cross",
    lambda m, a, b: (
        m.tensordot(a, b.t(), 1),
        m.tensordot(a, b, ([-1, 1], [1, 0])),
        m.inner(a, b),
        m.kron(a, b),
        m.cross(a, b[None], dim=2),
        m.linalg.cross(b, b.flip(0)),
        m.linalg.vecdot(a, b),
    ),
    real(N, 2, 3),
    real(2, 3),
    bad=(lambda m, a, b: m.tensordot(a, b, 1), "tensordot", "same sizes"),
)
row(
    "added products",
    lambda m, a, b, v: (
        m.addmm(v, a[0], b[0]),
        m.addmm(v, a[0], b[0], beta=0.5, alpha=2),
        m.baddbmm(v, a, b, alpha=-1),
        m.addbmm(v, a, b, beta=2),
        m.addmv(v[0], b[0], v),
        m.addr(v, a[0, :, 0], v),
        m.mv(b[1], v),
    ),
    real(2, N, 4),
    real(2, 4, 5),
    real(5),
    bad=(lambda m, a, b, v: m.addmm(v[:2], a[0], b[0]), "addmm", "(2,)", "(3, 5)"),
)


def regular(m, x):
    """Well conditioned, and with singular values that lie apart."""
    steps = m.arange(1, 4, device=x.device).to(x.dtype)
    return x + m.diag(steps * 2)[: x.shape[-2], : x.shape[-1]]


def positive_definite(m, x):
    return regular(m, (x + x.mT) / 2)


row(
    "solve inv det",
    lambda m, x, b: (
        m.linalg.solve(a := regular(m, x), b),
        m.linalg.solve(a, b[:, 0]),
        m.linalg.solve(a, b.t(), left=False),
        m.linalg.inv(a),
        m.inverse(a),
        m.det(a),
        m.logdet(a),
        m.slogdet(-a)[1],
        m.matrix_power(a / 4, 3),
        m.linalg.matrix_power(a, -2),
    ),
    small(N, 3, 3),
    real(3, 2),
    bad=(lambda m, x, b: m.linalg.inv(x * 0), "linalg.inv", "singular"),
)
row(
    "cholesky",
    lambda m, x: [
        m.linalg.cholesky(positive_definite(m, x), upper=upper) for upper in (False, True)
    ],
    small(N, 3, 3),
    bad=(lambda m, x: m.linalg.cholesky(-positive_definite(m, x)), "not positive definite"),
)


def eigen(m, x):
    values, vectors = m.linalg.eigh(a := positive_definite(m, x))
    return values, vectors.square(), m.linalg.eigvalsh(a, "U")


def general_eigen(m, x):
    """The order of the values is the library's own, so the results are sums over them."""
    turn = m.tensor([[0, 3, 0], [-3, 0, 0], [0, 0, 0]], device=x.device).to(x.dtype)
    values, vectors = m.linalg.eig(a := regular(m, x) + turn)  # two of them are complex
    weighted = vectors.abs().square() * values.real.unsqueeze(-2)
    return weighted.sum(-1).to(x.dtype), m.linalg.eigvals(a).imag.abs().sum(-1).to(x.dtype)


def singular(m, x):
    u, s, vh = m.linalg.svd(a := regular(m, x), full_matrices=False)
    whole = m.linalg.svd(a.mT)
    return (
        u @ vh,
        u.square(),
        s,
        whole.Vh[..., :2, :].square(),
        m.linalg.pinv(a.mT),
        m.pinverse(a),
        m.linalg.matrix_rank(a),
        m.linalg.matrix_rank(a, 3.0),
        m.pinverse(a.detach(), 0.9),
    )


row(
    "eigh",
    eigen,
    small(N, 3, 3),
    bad=(lambda m, x: m.linalg.eigh(x[..., :2]), "square", "(3, 3, 2)"),
)
row(
    "eig",
    general_eigen,
    small(N, 3, 3),
    bad=(lambda m, x: m.linalg.eig(x * math.inf), "linalg.eig", "infinity"),
)
row("svd", singular, small(N, 3, 2))
row(
    "linalg norms",
    lambda m, x: (
        *(m.linalg.matrix_norm(regular(m, x), p) for p in ("fro", "nuc", 2, -2, 1, -math.inf)),
        m.linalg.norm(x),
        regular(m, x).norm("nuc", (1, 2), keepdim=True),
        m.linalg.norm(x[0], 1, keepdim=True),
        m.linalg.norm(x, 3, 1),
        m.linalg.vector_norm(x, 1, (0, 2)),
        m.linalg.svdvals(regular(m, x)),
        m.linalg.multi_dot([x[0], x[1].t(), x[0]]),
    ),
    small(2, 2, 3),
    bad=(lambda m, x: m.linalg.norm(x, 2), "pass the dims"),
)
row(
    "mm select",
    lambda m, a, b: (m.mm(m.select(a, 0, 1), b), m.bitwise_not(a > 0)),
    real(2, N, 4),
    real(4, 5),
)
row(
    "einsum with lists",
    lambda m, a, b: (
        m.einsum(a, [..., 30], b, [30, 1], [1, ...]),
        m.einsum(a, [40, 2, 0], b, [0, 27]),
        m.max(a, other=b[:, 0]),
        a.min(other=b[:, 1]),
    ),
    real(N, 2, 4),
    real(4, 5),
    bad=(lambda m, a, b: m.einsum(b, [0, 52]), "from 0 to 51", "[0, 52]"),
)
row(
    "qr",
    lambda m, x: (
        *m.linalg.qr(a := regular(m, x)),
        *m.linalg.qr(a.mT, "complete"),
        m.linalg.qr(a[..., :2, :]).Q,
    ),
    small(N, 3, 2),
    bad=(lambda m, x: m.linalg.qr(x, "complete").Q.sum().backward(), "no gradient", "reduced"),
)
row(
    "lstsq",
    lambda m, x, b: (
        m.linalg.lstsq(a := regular(m, x), b, driver="gels").solution,
        m.linalg.lstsq(a.mT, b[:, :2, 0]).solution,
    ),
    small(2, 3, 2),
    real(2, 3, 4),
    bad=(lambda m, x, b: m.linalg.lstsq(x, b.mT), "(2, 3, 2)", "needs its rows"),
)
row(
    "solve_triangular",
    lambda m, x, b: (
        m.linalg.solve_triangular(regular(m, x), b, upper=True),
        m.linalg.solve_triangular(x, b.t(), upper=False, left=False, unitriangular=True),
    ),
    small(3, 3, 3),
    real(3, 3),
    bad=(lambda m, x, b: m.linalg.solve_triangular(x, b[0], upper=True), "matrix", "(3,)"),
)


def lu_factors(m, x, b):
    packed, pivots = m.linalg.lu_factor(a := regular(m, x).flip(-2))
    return (
        pivots,
        *m.linalg.lu(a[..., :2]),
        *m.lu_unpack(*m.linalg.lu_factor_ex(a[..., 1:, :])[:2]),
        m.linalg.lu_solve(packed, pivots, b.t(), left=False),
        m.lu_solve(b, *a.lu()),
    )


def cholesky_factors(m, x, b):
    lower, info = m.linalg.cholesky_ex(a := positive_definite(m, x))
    upper = m.cholesky(a, upper=True)
    return info, m.cholesky_solve(b, lower.tril()), m.cholesky_inverse(upper.triu(), upper=True)


row(
    "lu",
    lu_factors,
    small(N, 3, 3),
    real(3, 2),
    bad=(lambda m, x, b: m.linalg.lu_factor(x * 0).LU, "linalg.lu_factor", "pivot is 0"),
)
row(
    "cholesky_solve",
    cholesky_factors,
    small(N, 3, 3),
    real(3, 2),
    bad=(lambda m, x, b: m.cholesky_solve(b.t(), x), "cholesky_solve", "(3, 3, 3)", "(2, 3)"),
)
row(
    "inv_ex solve_ex cond",
    lambda m, x, b: (
        *m.linalg.inv_ex(a := regular(m, x)),
        *m.linalg.solve_ex(a, b),
        m.linalg.cond(a),
    ),
    small(N, 3, 3),
    real(3, 2),
    bad=(lambda m, x, b: m.linalg.inv_ex(x * 0, check_errors=True).info, "inv_ex", "singular"),
)
row(
    "tensorinv tensorsolve",
    lambda m, x, b: (
        m.linalg.tensorinv((a := regular(m, x))[:, None], 1),
        m.linalg.tensorsolve(a[None], b, dims=(0,)),
    ),
    small(3, 3),
    real(3),
    bad=(lambda m, x, b: m.linalg.tensorinv(x), "tensorinv", "(3, 3)", "9 and 1"),
)
row(
    "matrix_exp",
    lambda m, x: m.linalg.matrix_exp(4 * (x - x.mT) + x),
    small(N, 3, 3),
    bad=(lambda m, x: m.matrix_exp(x[..., :2]), "matrix_exp", "square", "(3, 3, 2)"),
)
row(
    "older factorisations",
    lambda m, x, b: (
        m.qr(a := regular(m, x)).R,
        m.svd(a).V.square(),
        a.svd(compute_uv=False).S,
        *m.triangular_solve(b, a[..., :2, :], transpose=True)[:1],
    ),
    small(N, 3, 2),
    real(2, 4),
)
row(
    "vander householder_product",
    lambda m, x, tau: (
        m.linalg.vander(tau, N=3),
        m.vander(x.flatten()[:4].detach(), 3),
        m.linalg.householder_product(x, tau),
        m.linalg.diagonal(x, offset=-1),
    ),
    small(N, 4, 3),
    real(N, 2),
    bad=(lambda m, x, tau: m.orgqr(x.mT, tau), "householder_product", "(3, 3, 4)", "m >= n"),
)
