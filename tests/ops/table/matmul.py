"""Matrix products."""

from functools import partial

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


def grouped(m, a, b):
    if m.__name__ == "torch":  # whose form takes no float64, and has no second derivative
        products = m.cat([a[:4] @ b[0], a[4:10] @ b[2], a[10:] * 0])
        columns = m.cat([b[0] @ a[:4].t(), b[2] @ a[4:10].t(), a[10:].t() * 0], 1)
        return products, columns, m.stack([x.t() @ x for x in (a[:4], a[:0], a[4:10])]), b @ b
    times = partial(F(m).grouped_mm, offs=m.tensor([4, 4, 10], dtype=m.int32))
    return times(a, b), times(b, a.t()), times(a.t(), a), times(b, b, offs=None)


row(
    "grouped_mm",
    grouped,
    real(12, 4),
    real(3, 4, 4),
    bad=(lambda m, a, b: F(m).grouped_mm(a, b, offs=m.tensor([4, 2, 9])), "grouped_mm", "rising"),
    reads_values=True,
)
