"""Matrix products."""

from tests.ops.table.rows import (
    F,
    N,
    real,
    row,
    small,
)

row(
    "matmul",
    lambda m, a, b: (a @ b, b.t() @ a.t(), a @ b[:, 0], b[:, 0] @ b),
    real(N, 17),
    small(17, 19),
    bad=(lambda m, a, b: b @ a, "(17, 19)", "(3, 17)"),
)
row("matmul batch", lambda m, a, b: (a @ b, a[0].bmm(a[1].mT)), real(2, N, 4, 5), real(2, 1, 5, 6))
row("matmul of nothing", lambda m, a, b: a @ b, real(2, N), real(N, 4))
row(
    "dot",
    lambda m, a, b: (a.dot(b), a.outer(b)),
    real(N),
    real(N),
    bad=(lambda m, a, b: a.dot(b.half()), "float32", "float16"),
)
row(
    "linear",
    lambda m, x, w, b: (F(m).linear(x, w, b), F(m).linear(x[:, 0], w)),
    real(N, 2, 9),
    small(21, 9),
    real(21),
    bad=(lambda m, x, w, b: F(m).linear(x, w.t()), "in_features=9"),
)
