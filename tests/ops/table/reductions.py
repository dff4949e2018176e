"""Reductions."""

from tests.ops.table.rows import (
    N,
    distinct,
    mask,
    positive,
    real,
    row,
    wide,
)

for name in "sum mean var std amax amin logsumexp".split():
    row(
        name,
        lambda m, x, f=name: (
            getattr(m, f)(x, 1),
            getattr(m, f)(x, (1, -1), keepdim=True),
            getattr(m, f)(x, -1),
        ),
        distinct(N, 4, 19),
        bad=(lambda m, x, f=name: getattr(m, f)(x, 3), "dim 3", "-3 to 2"),
    )
row(
    "sum all",
    lambda m, x, p: (x.sum(), x.sum(0), p.sum(), p.any(), p.all(1), x.mean(), x.prod(0)),
    real(N, 5),
    mask(N, 2),
)
row(
    "axis",
    lambda m, x: (x.sum(axis=1, keepdims=True), m.cat([x, x], axis=1), x.std(axis=1)),
    real(N, 3),
)
row("prod", lambda m, x: (x.prod(1), x.prod()), positive(N, 3))
row(
    "max",
    lambda m, x: (*x.max(1), *x.min(-1, keepdim=True), x.argmax(1), x.argmin(1)),
    distinct(N, 23),
    bad=(lambda m, x: x[:0].max(), "nothing"),
)
row("max all", lambda m, x: (x.max(), x.min(), x.argmax()), distinct(4, 5))
row(
    "norm",
    lambda m, x: (x.norm(), x.norm(1, 1), x.norm(3, -1, True), x.norm(float("inf"), 1)),
    real(N, 5),
    bad=(lambda m, x: x.long().norm(), "floating-point"),
)
row(
    "sort",
    lambda m, x: (*x.sort(), *x.sort(0, descending=True), *x.topk(2), x.argsort()),
    distinct(N, 6),
    bad=(lambda m, x: x.topk(7), "7", "6 elements"),
)
row(
    "softmax",
    lambda m, x: (x.softmax(1), x.log_softmax(-1)),
    wide(N, 4, 5),
    bad=(lambda m, x: x.long().softmax(1), "floating-point"),
)
row(
    "max and min of a permuted tensor",
    lambda m, x: (*x.permute(2, 0, 1).max(1), *x.transpose(0, 1).min(-1, True)),
    distinct(2, 3, 4),
)
