"""`unfold` and `fold` (im2col and col2im), and shuffles of pixels and channels."""

from __future__ import annotations

import math

from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import copy_in
from nnframe.core.spec import Ints, row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn.functional.batching import as_batch
from nnframe.ops.checks import Sizes, per_axis
from nnframe.ops.nn.pool import Axis
from nnframe.ops.shape.windows import overlap_add, windows


def _axes(
    op: str, sizes: Ints, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> list[Axis]:
    named = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    values = [per_axis(op, name, v, 2, least=name != "padding") for name, v in named.items()]
    axes = [
        Axis(n, (n + 2 * p - d * (k - 1) - 1) // s + 1, k, s, p, d)
        for n, k, s, p, d in zip(sizes, *values)
    ]
    if any(axis.out < 1 for axis in axes):
        raise ShapeError(
            f"{op}: a patch of {kernel_size} with dilation {dilation} does not fit an image of "
            f"size {tuple(sizes)}. Use more padding or a smaller kernel."
        )
    return axes


@cached
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Turn images (N, C, H, W) into columns (N, C * patch height * patch width, patches)."""
    x = as_batch("unfold", input, 2)
    height, width = _axes("unfold", x.shape[2:], kernel_size, dilation, padding, stride)
    patches = windows(windows(x, 2, height), 4, width).transpose(3, 4)
    columns = patches.flatten(4).flatten(1, 3)
    return columns if input.ndim == 4 else columns.squeeze(0)


@cached
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Sum columns, as `unfold` gives them, back into images."""
    x, sizes = as_batch("fold", input, 1), per_axis("fold", "output_size", output_size, 2)
    height, width = _axes("fold", sizes, kernel_size, dilation, padding, stride)
    channels, rest = divmod(x.shape[1], height.kernel * width.kernel)
    if rest or x.shape[2] != height.out * width.out:
        raise ShapeError(
            f"fold: an image of size {sizes} takes {height.out * width.out} columns of "
            f"C * {height.kernel * width.kernel} values, but the input is {tuple(input.shape)}. "
            "Pass the sizes that unfold was given."
        )
    patches = x.reshape(len(x), channels, height.kernel, width.kernel, height.out, width.out)
    images = overlap_add(overlap_add(patches.transpose(3, 4), 4, width), 2, height).to(x.dtype)
    return images if input.ndim == 3 else images.squeeze(0)


def _rearranged(input: Tensor, parts: Ints, order: Ints, shape: Ints) -> Tensor:
    """Copy with the last three dims split into `parts`, reordered, and joined as `shape`."""
    leading = input.shape[:-3]
    split = input.reshape(math.prod(leading), *parts)
    return copy_in(split.permute(0, *order), row_major).view(*leading, *shape)


@cached
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange (..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    (r,) = per_axis("pixel_shuffle", "upscale_factor", upscale_factor, 1)
    if input.ndim < 3 or input.shape[-3] % r**2:
        raise ShapeError(
            f"pixel_shuffle: upscale_factor={r} needs an input (..., C, H, W) whose C is a "
            f"multiple of {r**2}, not {tuple(input.shape)}."
        )
    c, (h, w) = input.shape[-3] // r**2, input.shape[-2:]
    return _rearranged(input, (c, r, r, h, w), (1, 4, 2, 5, 3), (c, h * r, w * r))


@cached
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Rearrange (..., C, H * r, W * r) to (..., C * r * r, H, W)."""
    (r,) = per_axis("pixel_unshuffle", "downscale_factor", downscale_factor, 1)
    if input.ndim < 3 or input.shape[-2] % r or input.shape[-1] % r:
        raise ShapeError(
            f"pixel_unshuffle: downscale_factor={r} needs an input (..., C, H, W) whose H and W "
            f"are multiples of {r}, not {tuple(input.shape)}. Pad or crop it."
        )
    c, h, w = input.shape[-3], input.shape[-2] // r, input.shape[-1] // r
    return _rearranged(input, (c, h, r, w, r), (1, 3, 5, 2, 4), (c * r * r, h, w))


@cached
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of `groups` equal groups."""
    (count,) = per_axis("channel_shuffle", "groups", groups, 1)
    if input.ndim < 3 or input.shape[1] % count:
        raise ShapeError(
            f"channel_shuffle: groups={count} needs an input (N, C, ...) whose C is a multiple of "
            f"{count}, not {tuple(input.shape)}."
        )
    grouped = input.unflatten(1, (count, input.shape[1] // count))
    return copy_in(grouped.transpose(1, 2), row_major).view(input.shape)
