"""Interpolation, patches, and the pooling of volumes."""

from tests.ops.table.rows import F, N, distinct, real, row, small

row(
    "interpolate nearest",
    lambda m, x: (
        F(m).interpolate(x, scale_factor=(2, 1.5)),
        F(m).interpolate(x, (7, 3), mode="nearest-exact"),
        F(m).interpolate(x[:, None], (1, 2, 5)),
        F(m).interpolate(x[:, :, 0], 3, mode="area"),
    ),
    real(N, 2, 3, 5),
    bad=(lambda m, x: F(m).interpolate(x, 4, 2), "interpolate", "either size"),
)
row(
    "interpolate smooth",
    lambda m, x: (
        F(m).interpolate(x, scale_factor=(1.7, 0.6), mode="bilinear"),
        F(m).interpolate(x, (4, 7), mode="bicubic"),
        F(m).interpolate(x[:, None], (3, 1, 4), mode="trilinear", align_corners=True),
        F(m).interpolate(x[:, :, 0], None, 1.5, "linear", recompute_scale_factor=True),
    ),
    real(N, 2, 3, 5),
    bad=(lambda m, x: F(m).interpolate(x[0], 4, mode="bilinear"), "2 more dims", "(2, 3, 5)"),
)
row(
    "pixel_shuffle",
    lambda m, x: (F(m).pixel_shuffle(x, 2), F(m).pixel_unshuffle(x, 2)),
    real(2, 8, 2, 4),
    bad=(lambda m, x: F(m).pixel_shuffle(x, 3), "multiple of 9", "(2, 8, 2, 4)"),
)
row(
    "unfold and fold",
    lambda m, x, columns: (
        F(m).unfold(x, (2, 3), (2, 1), (1, 0), (1, 2)),
        F(m).fold(columns, (3, 4), (2, 3), 1, (0, 1), (1, 2)),
    ),
    real(N, 2, 4, 5),
    real(N, 12, 4),
    bad=(lambda m, x, columns: F(m).fold(columns, 4, 2), "9 columns", "(3, 12, 4)"),
)
row(
    "max_pool3d",
    lambda m, x: (
        *F(m).max_pool3d(x, (2, 3, 2), 2, 1, (2, 1, 1), ceil_mode=True, return_indices=True),
        *F(m).adaptive_max_pool3d(x, (3, None, 2), True),
    ),
    distinct(N, 2, 4, 3, 3),
    bad=(lambda m, x: F(m).max_pool3d(x[0, 0], 2), "max_pool3d", "(N, C, D, H, W)"),
)
row(
    "avg_pool3d",
    lambda m, x: (
        F(m).avg_pool3d(x, 3, 2, 1, True),
        F(m).avg_pool3d(x, 2, 1, 1, count_include_pad=False),
        F(m).avg_pool3d(x, 2, divisor_override=3),
        F(m).adaptive_avg_pool3d(x, (3, 2, 1)),
    ),
    real(N, 2, 4, 3, 3),
    bad=(lambda m, x: F(m).avg_pool3d(x, 4), "window of 4", "(4, 3, 3)"),
)
row(
    "interpolate antialias",
    lambda m, x: (
        F(m).interpolate(x, (2, 3), mode="bilinear", antialias=True),
        F(m).interpolate(x, scale_factor=(1.7, 0.45), mode="bicubic", antialias=True),
        F(m).interpolate(x, (5, 4), mode="bicubic", align_corners=True, antialias=True),
    ),
    real(2, 1, 5, 9),
    bad=(lambda m, x: F(m).interpolate(x, 2, antialias=True), "antialias", "'nearest'"),
)
row(
    "grid_sample",
    lambda m, x, grid, deep: (
        F(m).grid_sample(x, grid, align_corners=False),
        F(m).grid_sample(x, 3 * grid, padding_mode="reflection", align_corners=False),
        F(m).grid_sample(x, grid, "nearest", "border", True),
        F(m).grid_sample(x[:, None], deep, align_corners=True),
    ),
    real(2, 2, 3, 4),
    real(2, 3, 2, 2),
    small(2, 1, 2, 2, 3),
    bad=(lambda m, x, grid, deep: F(m).grid_sample(x, x), "(N, H', W', 2)", "(2, 2, 3, 4)"),
)
row(
    "affine_grid",
    lambda m, theta: (
        F(m).affine_grid(theta[:, :2, :3], (2, 1, 3, 4), False),
        F(m).affine_grid(theta, (2, 1, 2, 3, 2), True),
    ),
    real(2, 3, 4),
    bad=(lambda m, theta: F(m).affine_grid(theta, (2, 1, 3, 4)), "(N, 2, 3)", "(2, 3, 4)"),
)
row(
    "max_unpool",
    lambda m, x: (
        F(m).max_unpool2d(*F(m).max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape),
        F(m).max_unpool1d(*F(m).max_pool1d(x[:, 0], 3, 3, 1, return_indices=True), 3, 3, 1),
        F(m).max_unpool3d(*F(m).max_pool3d(x[:, None], 2, return_indices=True), 2),
    ),
    distinct(2, 2, 5, 4),
    bad=(lambda m, x: F(m).max_unpool2d(x, x.long(), 2, output_size=(3, 3)), "[10, 8]", "[3, 3]"),
)
row(
    "older upsampling, and channel_shuffle",
    lambda m, x: (
        F(m).upsample_nearest(x, scale_factor=2),
        F(m).upsample_bilinear(x, (3, 4)),
        F(m).channel_shuffle(x, 2),
    ),
    real(N, 6, 2, 3),
    bad=(lambda m, x: F(m).channel_shuffle(x, 4), "channel_shuffle", "groups=4", "(3, 6, 2, 3)"),
)
