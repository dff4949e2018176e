"""A first convolution with stride 2 on few channels, as one with stride 1 on 2x2 patches.

Tensor cores take 16 channels at a time in half precision, of which an image alone would fill 3.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from nnframe.core import dtypes
from nnframe.core.dispatch import allocate, apply
from nnframe.core.spec import Spec, channels_last
from nnframe.core.tensor import Tensor
from nnframe.ops.conv import CONV, Conv
from nnframe.ops.pool import Axis

CHANNELS = 16
FEWEST_ELEMENTS = 1 << 21  # that repay the launches which gather the patches


def is_stem(x: Spec, conv: Conv) -> bool:
    if x.dtype not in dtypes.HALVES or x.device.type != "cuda" or x.numel < FEWEST_ELEMENTS:
        return False
    plain = (conv.stride, conv.dilation, conv.groups) == ((2, 2), (1, 1), 1)
    return plain and x.ndim == 4 and 4 * x.shape[1] <= CHANNELS


def _patches(x: Tensor, padding: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """Each corner of the padded image's patches gets channels of its own. The rest is zeros."""
    count, channels = x.shape[:2]
    patches = allocate(x._spec.new((count, CHANNELS, *sizes), order=channels_last)).zero_()
    for i, corner in enumerate(product((0, 1), repeat=2)):
        source, target = x, patches.narrow(1, i * channels, channels)
        for dim, (side, width, size) in enumerate(zip(corner, padding, sizes), 2):
            skipped = min((width - side + 1) // 2, size)  # patches whose corner is padding
            first = 2 * skipped + side - width
            source = source[(*[slice(None)] * dim, slice(first, first + 2 * (size - skipped), 2))]
            target = target.narrow(dim, skipped, source.shape[dim])
        target.copy_(source)
    return patches


def stem(x: Tensor, weight: Tensor, bias: Tensor | None, axes: Sequence[Axis]) -> Tensor:
    taps = [(axis.kernel + 1) // 2 for axis in axes]
    sizes = [axis.out + n - 1 for axis, n in zip(axes, taps)]
    operands = _patches(x, [axis.padding for axis in axes], sizes), _patches(weight, (0, 0), taps)
    plain = Conv((1, 1), (0, 0), (1, 1), 1)
    y: Tensor = apply(CONV, operands if bias is None else (*operands, bias), plain)
    return y
