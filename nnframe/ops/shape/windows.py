"""Sliding windows along one axis: as a view (`unfold`), as im2col, and back by col2im."""

from __future__ import annotations

from nnframe.core.node import Partial
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec, axis_of
from nnframe.core.tensor import Tensor
from nnframe.core.writes import as_view
from nnframe.errors import ArgumentError
from nnframe.ops.creation import iota
from nnframe.ops.indexing.gather_scatter import IndexOptions, ScatterReduce, put, take
from nnframe.ops.nn.pool import Axis
from nnframe.ops.registry import export
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.views import ints, view_op


def _places(axis: Axis, x: Tensor) -> Tensor:
    """Return each window's taps as indices into the padded axis, shaped (kernel, out)."""
    taps, starts = iota(axis.kernel, x.device), iota(axis.out, x.device)
    return taps.unsqueeze(1) * axis.dilation + starts * axis.stride


def windows(x: Tensor, dim: int, axis: Axis) -> Tensor:
    """Copy `x` with `dim` replaced by the two dims (kernel, out): im2col along one axis."""
    if axis.padding:
        x = pad(x, [0, 0] * (x.ndim - 1 - dim) + [axis.padding] * 2)
    return take(x, dim, _places(axis, x), IndexOptions("unfold"))


def overlap_add(x: Tensor, dim: int, axis: Axis) -> Tensor:
    """Sum windows back into their axis (col2im). The sum and result are float32 at least."""
    x = x.to(x.dtype.compute)
    sums = x.new_zeros(*x.shape[:dim], axis.size + 2 * axis.padding, *x.shape[dim + 2 :])
    put(sums, dim, _places(axis, x), x, IndexOptions("fold", reduce=ScatterReduce.ADD))
    return sums.narrow(dim, axis.padding, axis.size).clone() if axis.padding else sums


def _windows(attrs: Ints, x: Spec) -> Spec:
    axis, size, step = attrs

    def changed(values: Ints, along: int, last: int) -> Ints:
        return (*values[:axis], along, *values[axis + 1 :], last)

    strides, logical = (changed(s, s[axis] * step, s[axis]) for s in (x.strides, x.logical_strides))
    shape = changed(x.shape, (x.shape[axis] - size) // step + 1, size)
    return x.but(shape=shape, strides=strides, logical_strides=logical)


def _windows_vjp(g: Tensor, call: Call) -> Partial:
    axis, size, step = call.attrs
    places = iota(g.shape[axis], g.device)[:, None] * step + iota(size, g.device)
    lookup = IndexOptions("unfold", reduce=ScatterReduce.ADD)
    return Partial(lambda whole: put(whole, axis, places, g.movedim(-1, axis + 1), lookup))


WINDOWS = view_op("unfold", _windows, _windows_vjp)


@export(only="Tensor")
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return a view of the windows along a dim, with their elements in a new last dim."""
    if not 0 <= size <= self.size(dimension) or step < 1:
        raise ArgumentError(
            f"unfold: dim {dimension} of {tuple(self.shape)} has no windows of size {size} with "
            f"step {step}. The size must fit, and the step must be positive."
        )
    axis = axis_of("unfold", dimension, self.ndim)
    return as_view(WINDOWS, self, ints("unfold", (axis, size, step)))
