"""The common elementwise functions, operators and casts."""

import numpy as np

from tests.ops.table.rows import (
    N,
    ints,
    mask,
    positive,
    real,
    row,
    wide,
)

NOT_A_TENSOR = "Tensor", "ndarray"
for name in "neg abs sign exp expm1 sin cos tanh sigmoid erf relu square".split():
    row(
        name,
        lambda m, x, f=name: getattr(m, f)(x),
        real(N, 37),
        bad=(lambda m, x: m.exp(np.ones(2)), *NOT_A_TENSOR),
    )
for name in "floor ceil round trunc isnan isinf isfinite logical_not".split():
    row(name, lambda m, x, f=name: getattr(m, f)(x), wide(N, 5))
for name in "sqrt rsqrt log log1p log2 log10 reciprocal".split():
    row(name, lambda m, x, f=name: getattr(m, f)(x), positive(N, 37))
for (
    name
) in "add sub mul div maximum minimum eq ne lt le gt ge logical_and logical_or isclose".split():
    row(
        name,
        lambda m, a, b, f=name: getattr(m, f)(a, b),
        real(N, 1, 5),
        positive(4, 5),
        bad=(lambda m, a, b, f=name: getattr(m, f)(a, b.t()), "(3, 1, 5)", "(5, 4)"),
    )
row("pow", lambda m, a, b: (a**b, a**2, a**3, a**0.5, a**-1.5, 2**b), positive(N, 5), real(5))
row("remainder", lambda m, a, b: (a % b, a % -1.5), wide(N, 5), positive(5))
row(
    "floor_divide",
    lambda m, a, b: (
        a.detach() // b.detach(),
        *(a.div(b, rounding_mode=mode) for mode in ("floor", "trunc")),
    ),
    wide(N, 5),
    positive(5),
)
row(
    "numbers",
    lambda m, x: (2 - x, 3 / x, x * True, x + 1, x.add(x, alpha=-0.3), x > 1.1),
    positive(N, 5),
)
row("0-d", lambda m, a, b: (a * b, b.exp(), b.sum(), b.max(), b.mean(0)), real(N, 2), real())
row(
    "integers",
    lambda m, a, b: (
        a + b,
        a * b,
        a // b,
        a % b,
        a**b,
        a / b,
        -a,
        a.abs(),
        a.div(b, rounding_mode="trunc"),
        a * 0.5,
    ),
    ints(-9, 9, N, 7),
    ints(1, 4, 7),
    bad=(lambda m, a, b: a.div_(b), "float32", "int64"),
)
row(
    "bitwise",
    lambda m, a, p, q: (a & 6, a | 1, a ^ a, ~a, p & q, p | q, p ^ q, ~p, p + q, p * q),
    ints(-9, 9, N, 7),
    mask(N, 7),
    mask(7),
    bad=(lambda m, a, p, q: a.float() & 1, "bitwise_and", "float32"),
)
row(
    "where",
    lambda m, c, a, b: (m.where(c, a, b), m.where(c, a, 0.0), a.masked_fill(c, -2)),
    mask(N, 5),
    real(N, 5),
    real(5),
    bad=(lambda m, c, a, b: m.where(a, a, b), "where", "bool"),
)
row(
    "clamp",
    lambda m, x, low: (
        x.clamp(-0.5, 0.7),
        x.clamp_max(0),
        x.clamp_min(low),
        x.clamp(low, x.flip(0) + 0.3),
    ),
    real(N, 9),
    real(9),
    bad=(lambda m, x, low: x.clamp(), "min, max"),
)
row(
    "ternary",
    lambda m, a, b, c: (a.lerp(b, 0.3), a.addcmul(b, c, value=2), a.addcdiv(b, c)),
    real(N, 4),
    real(4),
    positive(4),
)
row(
    "casts",
    lambda m, x, i: (
        x.double(),
        x.long(),
        x.bool(),
        x.abs().byte(),
        i.float(),
        i.byte(),
        i.char(),
        i.short() * i.int(),
    ),
    wide(N, 19),
    ints(-300, 300, N, 19),
    bad=(lambda m, x, i: x.to(np.float32), "dtype", "float32"),
)
