"""Sliding windows along one axis, laid out as data, and their sum back into that axis."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.ops.creation import iota
from nnframe.ops.indexing.gather_scatter import Lookup, ScatterReduce, put, take
from nnframe.ops.nn.pool import Axis
from nnframe.ops.shape.join import pad


def _places(axis: Axis, x: Tensor) -> Tensor:
    """(kernel, out): where each tap of each window lies in the padded axis."""
    taps, starts = iota(axis.kernel, x.device), iota(axis.out, x.device)
    return taps.unsqueeze(1) * axis.dilation + starts * axis.stride


def windows(x: Tensor, dim: int, axis: Axis) -> Tensor:
    """`x` with `dim`, of `axis.size`, replaced by the two dims (kernel, out)."""
    if axis.padding:
        x = pad(x, [0, 0] * (x.ndim - 1 - dim) + [axis.padding] * 2)
    return take(x, dim, _places(axis, x), Lookup("unfold"))


def overlap_add(x: Tensor, dim: int, axis: Axis) -> Tensor:
    """The transpose of `windows`. It sums, and returns, in float32 at least."""
    x = x.to(x.dtype.compute)
    sums = x.new_zeros(*x.shape[:dim], axis.size + 2 * axis.padding, *x.shape[dim + 2 :])
    put(sums, dim, _places(axis, x), x, Lookup("fold", reduce=ScatterReduce.ADD))
    return sums.narrow(dim, axis.padding, axis.size).clone() if axis.padding else sums
