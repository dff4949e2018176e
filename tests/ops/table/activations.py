"""Activations that cut or shrink, and the bilinear product."""

from tests.ops.table.rows import F, N, real, row

row(
    "shrinking activations",
    lambda m, x: (
        F(m).threshold(x, 0.25, -3),
        F(m).hardshrink(x),
        F(m).softshrink(x, 0.25),
        F(m).tanhshrink(x),
        F(m).softmin(x, 1),
        F(m).rrelu(x),
    ),
    real(N, 6),
    bad=(lambda m, x: F(m).softshrink(x, -1), "softshrink", "-1"),
)
row(
    "bilinear",
    lambda m, x, y, w, b: F(m).bilinear(x, y, w, b),
    real(N, 2, 3),
    real(N, 2, 4),
    real(5, 3, 4),
    real(5),
    bad=(lambda m, x, y, w, b: F(m).bilinear(y, x, w), "(..., 3) and (..., 4)"),
)
