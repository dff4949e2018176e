"""Convolution and max-pooling of sparse images, each of which is one row."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnframe.core.tensor import Tensor
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.search import unique
from nnframe.ops.nn.pool import Axis
from nnframe.sparse.matmul import spmm
from nnframe.sparse.pattern import CSRMatrix, coalesced, from_keys


def _window_hits(images: CSRMatrix, axes: Sequence[Axis]) -> tuple[Tensor, ...]:
    """Return entry, channel, window and tap for each pair of a window and an entry in it."""
    place, windows, inside = images.pattern.columns[:, None, None], [], []
    for axis, position, shape in zip(axes, (place // axes[1].size, place), ((-1, 1), (1, -1))):
        taps = iota(axis.kernel, place.device).view(shape)
        start = position % axis.size + axis.padding - taps * axis.dilation
        windows.append(start // axis.stride)
        inside.append((start >= 0) & (start % axis.stride == 0) & (windows[-1] < axis.out))
    entry, down, across = (inside[0] & inside[1]).nonzero(as_tuple=True)
    window = windows[0][entry, down, 0] * axes[1].out + windows[1][entry, 0, across]
    channel = images.pattern.columns[entry] // (axes[0].size * axes[1].size)
    return entry, channel, window, down * axes[1].kernel + across


def convolve(images: CSRMatrix, weight: Tensor, axes: Sequence[Axis], groups: int) -> Tensor:
    """Convolve by sparse im2col and SpMM with the filters. The result is dense.

    A patch is a row for each group, whose entries meet only that group's part of the filters.
    """
    entry, channel, window, tap = _window_hits(images, axes)
    filters = weight.flatten(1).unflatten(0, (groups, len(weight) // groups)).mT.flatten(0, 1)
    count, pixels = images.pattern.height, axes[0].out * axes[1].out
    patch = (images.pattern.rows[entry] * pixels + window) * groups + channel // weight.shape[1]
    keys = patch * len(filters) + channel * math.prod(weight.shape[2:]) + tap
    patches = coalesced(keys, images.values[entry], count * pixels * groups, len(filters))
    result = spmm(patches, filters)
    return result.view(count, axes[0].out, axes[1].out, len(weight)).movedim(3, 1)


def _lengths(axis: Axis, like: Tensor) -> Tensor:
    """Count how many taps of each window lie inside the image."""
    return like.new_tensor([sum(0 <= p < axis.size for p in axis.span(i)) for i in range(axis.out)])


def max_pool(images: CSRMatrix, channels: int, axes: Sequence[Axis]) -> CSRMatrix:
    """Pool the entries. A window that is not full also holds a zero, and the first tie wins."""
    entry, channel, window, _ = _window_hits(images, axes)
    pixels, values = axes[0].out * axes[1].out, images.values.detach()[entry]
    met = (images.pattern.rows[entry] * channels + channel) * pixels + window
    keys, slots, counts = unique(met, return_inverse=True, return_counts=True)
    top = values.new_zeros(len(keys)).scatter_reduce(0, slots, values, "amax", include_self=False)
    leading = where((values == top[slots]) | values.isnan(), entry, len(images.values))
    winners = keys.scatter_reduce(0, slots, leading, "amin", include_self=False)
    room = (_lengths(axes[0], keys)[:, None] * _lengths(axes[1], keys)).flatten()[keys % pixels]
    result = where((top < 0) & (counts < room), 0, images.values[winners])
    return CSRMatrix(from_keys(keys, images.pattern.height, channels * pixels), result)
