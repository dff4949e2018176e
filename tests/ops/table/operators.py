"""Python's operators, the functions behind them, and methods that take another tensor's shape."""

import operator

from tests.ops.table.rows import F, N, ints, mask, positive, real, row, wide


def augmented(names, x, other):
    """Return the results of `x += other` and its like, each applied to a copy of `x`."""
    return [getattr(operator, f"i{name}")(x.clone(), other) for name in names.split()]


row(
    "augmented assignment",
    lambda m, x, y: (
        *augmented("add sub mul truediv mod pow", x, y),
        *augmented("floordiv", 7 * x.detach(), 2),
    ),
    positive(N, 5),
    positive(5),
)
row(
    "operators with a number on the left",
    lambda m, x, i: (x * 1, 17 // i, 17 % i, 6 & i, 6 | i, 6 ^ i, i != 2, i <= 2),
    real(2),
    ints(1, 9, N, 5),
)
row(
    "bitwise functions and assignments",
    lambda m, x, i, j: (
        x * 1,
        m.bitwise_and(i, j),
        m.bitwise_or(i, j),
        m.bitwise_xor(i, j),
        m.floor_divide(i, j),
        *augmented("and or xor", i, j),
    ),
    real(2),
    ints(-9, 9, N, 5),
    ints(1, 9, 5),
)
row(
    "functions behind operators",
    lambda m, a, b: (m.pow(b, a), m.remainder(a, b), m.matmul(a, b), b.__rmatmul__(a)),
    real(N, 5),
    positive(5),
)
row(
    "shaped like another",
    lambda m, x, y: (
        x.view_as(y),
        x.t().reshape_as(y),
        x[:1].expand_as(x),
        x.sum_to_size(1, 6),
        x.type_as(y),
        x * m.ones_like(x) + m.zeros_like(x),
        *m.split(x, 4, 1),
    ),
    real(2, 6),
    real(3, 4),
)
row(
    "constant tensors",
    lambda m, x: (
        x * m.ones(4, dtype=x.dtype, device=x.device),
        x + m.zeros(4, dtype=x.dtype, device=x.device),
        x * m.full((4,), 1.5, dtype=x.dtype, device=x.device),
    ),
    real(N, 4),
)
row("where as a method", lambda m, x, c, y: x.where(c, y), real(N, 5), mask(N, 5), wide(5))
row("upsample", lambda m, x: F(m).upsample(x, 7), real(2, 2, 3))
row("mode", lambda m, x, i: (x * 1, m.mode(i).values), real(2), ints(0, 3, 4, 9))
row(
    "comparison operators",
    lambda m, x, i: (1 + x, i == 2, i < 2, m.permute(x, (1, 0)), m.reshape(x, (5, -1))),
    real(2, 5),
    ints(1, 4, N, 5),
)
row(
    "comparisons in place",
    lambda m, x, i, j: (
        x * 1,
        *(
            getattr(i.clone(), name)(j)
            for name in "eq_ ne_ lt_ le_ gt_ ge_ logical_and_ logical_or_".split()
        ),
    ),
    real(2),
    ints(0, 3, N, 9),
    ints(0, 3, 9),
)
row(
    "products and angles in place",
    lambda m, x, a, v: (
        x.clone().addmm_(a, a, beta=0.5),
        x.clone().addr_(v, v, alpha=2),
        v.clone().addmv_(a, v),
        x.clone().addbmm_(a[None], a[None]),
        x[None].clone().baddbmm_(a[None], a[None]),
        x.clone().atan2_(a),
        x.clone().copysign_(v),
    ),
    real(3, 3),
    real(3, 3),
    real(3),
)
