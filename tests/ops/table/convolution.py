"""Convolution and pooling."""

from tests.ops.table.rows import (
    F,
    N,
    distinct,
    real,
    row,
    small,
)

CONVS = {
    "plain": ((5, 4, 3, 3), {"padding": 1}),
    "pointwise": ((17, 4, 1, 1), {"stride": 2}),
    "strided": ((6, 4, 3, 2), {"stride": (2, 3), "padding": (2, 0)}),
    "dilated": ((3, 4, 2, 3), {"dilation": (3, 2), "padding": 2}),
    "groups": ((6, 2, 3, 3), {"groups": 2}),
    "depthwise": ((4, 1, 3, 3), {"groups": 4, "padding": 1, "stride": 2}),
    "same": ((2, 4, 4, 3), {"padding": "same"}),
}
for name, (shape, options) in CONVS.items():
    row(
        f"conv2d {name}",
        lambda m, x, w, b, options=options: F(m).conv2d(x, w, b, **options),
        real(N, 4, 7, 8),
        small(*shape),
        real(shape[0]),
        bad=(
            lambda m, x, w, b, options=options: F(m).conv2d(x[:, :3], w, b, **options),
            "3 channels",
            "in_channels=3",
        ),
    )
row(
    "conv2d unbatched",
    lambda m, x, w: F(m).conv2d(x, w, padding=2),
    real(1, 6, 5),
    small(3, 1, 5, 5),
    bad=(lambda m, x, w: F(m).conv2d(x[..., :4], w), "(5, 5)", "(6, 4)"),
)
row(
    "conv1d",
    lambda m, x, w, b: F(m).conv1d(x, w, b, 2, 3, 2),
    real(N, 3, 11),
    small(5, 3, 4),
    real(5),
    bad=(lambda m, x, w, b: F(m).conv1d(x.double(), w), "float64", "float32"),
)
row(
    "max_pool2d",
    lambda m, x: (
        F(m).max_pool2d(x, 2),
        *F(m).max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True, return_indices=True),
    ),
    distinct(N, 5, 6, 7),
    bad=(lambda m, x: F(m).max_pool2d(x, 7), "window of 7", "(6, 7)"),
)
row(
    "avg_pool2d",
    lambda m, x: (
        F(m).avg_pool2d(x, 2),
        F(m).avg_pool2d(x, 3, 2, 1, True),
        F(m).avg_pool2d(x, 3, 1, 1, False, False),
        F(m).avg_pool2d(x, 2, 3, divisor_override=3),
    ),
    real(N, 5, 6, 7),
    bad=(lambda m, x: F(m).avg_pool2d(x, 2, padding=2), "padding 2", "half"),
)
row(
    "adaptive_pool2d",
    lambda m, x: (
        F(m).adaptive_avg_pool2d(x, 1),
        F(m).adaptive_avg_pool2d(x, (4, None)),
        F(m).adaptive_avg_pool2d(x, 9),
        *F(m).adaptive_max_pool2d(x, (4, 3), True),
    ),
    distinct(N, 2, 6, 7),
    bad=(lambda m, x: F(m).adaptive_avg_pool2d(x[0, 0], 1), "(N, C, H, W)", "(6, 7)"),
)
row(
    "pool1d",
    lambda m, x: (
        F(m).max_pool1d(x, 3, 2),
        F(m).avg_pool1d(x, 2, 1, 1),
        F(m).adaptive_avg_pool1d(x, 4),
        F(m).adaptive_max_pool1d(x, 2),
    ),
    distinct(N, 2, 9),
)
