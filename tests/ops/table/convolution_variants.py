"""Transposed and 3-D convolution, and a convolution's gradients as functions."""

from tests.ops.table.rows import F, N, positive, real, row, small

row(
    "conv_transpose",
    lambda m, x, w, b: (
        F(m).conv_transpose2d(x, w, b, (2, 3), (1, 0), (1, 2), 2),
        F(m).conv_transpose2d(x, w, None, 1, 3, (2, 0), dilation=(3, 4)),
        F(m).conv_transpose1d(x[:, :, 0], w[..., 0], b[:3], 2, 1),
    ),
    real(N, 4, 3, 4),
    small(4, 3, 3, 2),
    real(6),
    bad=(lambda m, x, w, b: F(m).conv_transpose2d(x[:, :3], w), "conv_transpose2d", "3 channels"),
)
row(
    "conv3d",
    lambda m, x, w, b: (
        F(m).conv3d(x, w, b, (2, 1, 2), (1, 0, 1), (2, 1, 1), 2),
        F(m).conv3d(x[:, :2], w, padding="same"),
    ),
    real(N, 4, 4, 3, 3),
    small(2, 2, 2, 3, 2),
    real(2),
    bad=(lambda m, x, w, b: F(m).conv3d(x[:, :2, :1], w), "conv3d", "(2, 3, 2)", "(1, 3, 3)"),
)
row(
    "conv_transpose3d",
    lambda m, x, w, b: F(m).conv_transpose3d(x, w, b, (2, 1, 2), (1, 0, 1), (1, 0, 0), 2),
    real(N, 2, 3, 2, 3),
    small(2, 2, 3, 2, 2),
    real(4),
    bad=(lambda m, x, w, b: F(m).conv_transpose3d(x, w, output_padding=1), "less than the stride"),
)
row(
    "conv gradients",
    lambda m, x, w, g: (
        m.nn.grad.conv3d_input(x.shape, w, g, 2, 1),
        m.nn.grad.conv3d_weight(x, w.shape, g, 2, 1),
        m.nn.grad.conv2d_input(x[:, :, 0].shape, w[:, :, 0], g[:, :, 0], 2, 1),
        m.nn.grad.conv2d_weight(x[:, :, 0], w[:, :, 0].shape, g[:, :, 0], 2, 1),
        m.nn.grad.conv1d_input(x[..., 0, 0].shape, w[..., 0, 0], g[..., 0, 0], 2, 1),
        m.nn.grad.conv1d_weight(x[..., 0, 0], w[..., 0, 0].shape, g[..., 0, 0], 2, 1),
    ),
    real(2, 2, 4, 3, 2),
    small(3, 2, 3, 2, 3),
    real(2, 3, 2, 2, 1),
    bad=(lambda m, x, w, g: m.nn.grad.conv3d_input(x.shape, w, g), "conv3d_input", "kernel spans"),
)
row(
    "lp_pool",
    lambda m, x: (
        F(m).lp_pool1d(x.flatten(2), 3, 4, ceil_mode=True),
        F(m).lp_pool2d(x[:, 0], 2, (2, 3), 1),
        F(m).lp_pool3d(x, 1.5, 2),
    ),
    positive(N, 2, 2, 3, 3),
    bad=(lambda m, x: F(m).lp_pool3d(x, 0, 2), "lp_pool3d", "norm_type"),
)
