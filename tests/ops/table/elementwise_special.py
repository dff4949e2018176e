"""The less common elementwise functions."""

import math

from tests.ops.table.rows import N, distinct, ints, mask, positive, real, row, unit, wide, written


def each(names, *inputs, **options):
    """One row for functions that take the same operands."""
    row(names, lambda m, *x: [getattr(m, name)(*x) for name in names.split()], *inputs, **options)


each("tan asin acos atanh erfinv logit", unit(N, 19))
each("atan sinh cosh asinh erfc sinc exp2 deg2rad rad2deg positive", real(N, 19))
each("frac signbit isposinf isneginf", wide(N, 5))
each("lgamma digamma", positive(N, 19))
each("atan2 hypot logaddexp logaddexp2 copysign rsub", real(N, 1, 5), real(4, 1))
each("xlogy true_divide ldexp", real(N, 5), positive(5))
row("logical_xor", lambda m, x, y: (x * 1, m.logical_xor(x > 0, y)), real(N, 5), mask(5))
row("acosh", lambda m, x: m.acosh(x + 1), positive(N, 5))
row("fmod", lambda m, x: (m.fmod(x, x.new_full((), 0.3) + x[:1] * 0), x.fmod(-0.7)), distinct(3, 5))
row(
    "fmax fmin heaviside",
    lambda m, x: (
        m.fmax(x[0], x[1]),
        m.fmin(x[0], x[1]),
        m.heaviside(x[0].detach().round(), x[1].detach()),
    ),
    distinct(2, N, 5),
)
row("float_power", lambda m, x, y: m.float_power(x, y).to(x.dtype), positive(N, 5), real(5))
row(
    "formulas of 0-d tensors and numbers",
    lambda m, x: (
        m.xlogy(2.0, x),
        m.xlogy(x, 3),
        m.digamma(input=x),
        x.erfinv(),
        (-x).digamma(),
        x.logit(0.05),
        +x,
        x.hypot(x),
    ),
    unit(),
    bad=(lambda m, x: m.erfinv([0.5]), "erfinv", "list"),
)
row(
    "nan_to_num",
    lambda m, x: m.nan_to_num(x + x.new_tensor([0, math.nan, math.inf, -math.inf]), 1, 2, -3),
    real(N, 4),
)
row("round to decimals", lambda m, x: m.round(x, decimals=1), distinct(N, 3))
row(
    "shifts",
    lambda m, x, i, n: (
        x * 1,
        i << n,
        i >> n,
        1 << n,
        99 >> n,
        m.bitwise_left_shift(i, 2),
        m.bitwise_right_shift(i, 1),
        i.clone().bitwise_left_shift_(n).bitwise_right_shift_(2),
        i.fmod(n + 1),
    ),
    real(2),
    ints(-99, 99, N, 5),
    ints(0, 6, 5),
)
row(
    "more in place",
    written(lambda m, y, x: y.sin_().add_(x).cumsum_(1).tril_().atan_()),
    real(N, 4),
    positive(4),
)
row(
    "logspace",
    lambda m, x: x * m.logspace(-1, 1, 4, base=2, dtype=x.dtype, device=x.device),
    real(N, 4),
)


def nextafter(m, x, y):
    if m.__name__ == "torch" and m.__version__ < "2.13":  # which has no gradient for it
        return m.nextafter(x.detach(), y.detach()) + (x - x.detach())
    return m.nextafter(x, y)


row(
    "frexp nextafter",
    lambda m, x, y: (*m.frexp(x), nextafter(m, x, y)),
    wide(N, 5),
    real(5),
    bad=(lambda m, x, y: m.frexp(x.long()), "frexp", "floating-point", "int64"),
)
row(
    "shorthands",
    lambda m, x: (
        m.conj(x) + m.real(x) + x.real * m.angle(x),
        m.isreal(x),
        m.adjoint(x) + x.H,
        m.msort(x),
        *m.split_with_sizes(x, [1, 3], 1),
        m.constant_pad_nd(x, (1, -1), 2),
        m.scalar_tensor(2, dtype=x.dtype, device=x.device),
    ),
    distinct(N, 4),
)
