"""Losses."""

from tests.ops.table.rows import (
    F,
    N,
    ints,
    positive,
    real,
    row,
    unit,
    wide,
)

for reduction in ("none", "sum", "mean"):
    rows = 5 if reduction == "mean" else N
    row(
        f"cross_entropy {reduction}",
        lambda m, x, y, r=reduction: F(m).cross_entropy(x, y, ignore_index=1, reduction=r),
        wide(rows, 19),
        ints(0, 4, rows),
        bad=(
            lambda m, x, y: F(m).cross_entropy(x, y * 0 + 19),
            "cross_entropy",
            "index 19",
            "size 19",
        ),
    )
    row(
        f"cross_entropy options {reduction}",
        lambda m, x, y, p, w, r=reduction: (
            F(m).cross_entropy(x, y, reduction=r),
            F(m).cross_entropy(x, y, w.detach(), ignore_index=2, label_smoothing=0.2, reduction=r),
            F(m).cross_entropy(x, p, w.detach(), label_smoothing=0.1, reduction=r),
            F(m).nll_loss(x, y, w.detach(), ignore_index=0, reduction=r),
        ),
        real(rows, 4, 2, 3),
        ints(0, 4, rows, 2, 3),
        unit(rows, 4, 2, 3),
        positive(4),
        detaches=True,
        bad=(lambda m, x, y, p, w: F(m).cross_entropy(x, y[:, 0]), "need labels of shape"),
    )
row(
    "cross_entropy unbatched",
    lambda m, x, y: (F(m).cross_entropy(x, y), F(m).nll_loss(x, y, reduction="none")),
    real(5),
    ints(0, 5),
    bad=(lambda m, x, y: F(m).cross_entropy(x, y.float()), "integers", ".long()"),
)
for name in "mse_loss l1_loss binary_cross_entropy binary_cross_entropy_with_logits".split():
    row(
        name,
        lambda m, x, y, f=name: [
            getattr(F(m), f)(x, y, reduction=r) for r in ("none", "sum", "mean")
        ],
        unit(N, 1),
        unit(N, 1),
        bad=(lambda m, x, y, f=name: getattr(F(m), f)(x[:, 0], y), "(3,)", "(3, 1)"),
    )
row(
    "binary weights",
    lambda m, x, y, w: (
        F(m).binary_cross_entropy(y, 1 - y, w.detach()),
        F(m).binary_cross_entropy_with_logits(x, y, w.detach(), pos_weight=w.detach() * 2),
    ),
    wide(3, 4),
    unit(3, 4),
    positive(4),
    detaches=True,
)
