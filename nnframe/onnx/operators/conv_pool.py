"""Convolution and pooling. ONNX can pad the two ends of an axis differently."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn.functional.conv import convolve
from nnframe.nn.functional.conv_transpose import convolve_transposed
from nnframe.onnx.operators.registry import Ints, choice, operator
from nnframe.ops.checks import per_axis
from nnframe.ops.nn.batch_norm import by_channel


class WindowAxis(NamedTuple):
    """How windows slide along one axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def padded_by(self, total: int, auto_pad: str) -> WindowAxis:
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)

    def overhang(self, ceil_mode: int) -> int:
        """Return the padding that ceil_mode adds, for a last window that starts before the end."""
        missing = (self.reach - self.size - self.before - self.after) % self.stride
        return missing if ceil_mode and self.after + missing < self.reach else 0


def _window_axes(
    x: Tensor, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> list[WindowAxis]:
    if not 3 <= x.ndim <= 5:
        raise ShapeError(f"expected (N, C) and 1 to 3 more dims, not {tuple(x.shape)}.")
    n, named = x.ndim - 2, {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    spacing = [per_axis("window", name, value or 1, n) for name, value in named.items()]
    widths = per_axis("window", "pads", pads or 0, 2 * n, least=0)
    axes = list(map(WindowAxis, x.shape[2:], *spacing, widths[:n], widths[n:]))
    if not choice(
        "auto_pad", auto_pad, {"NOTSET": 0, "VALID": 0, "SAME_UPPER": 1, "SAME_LOWER": 1}
    ):
        return axes
    return [s.padded_by(max(s.reach - (s.size % s.stride or s.stride), 0), auto_pad) for s in axes]


def _padded(x: Tensor, widths: Sequence[tuple[int, int]], value: float = 0) -> Tensor:
    flat = [width for pair in widths[::-1] for width in pair]
    return F.pad(x, flat, value=value) if any(flat) else x


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = _window_axes(x, w.shape[2:], strides, dilations, pads, auto_pad)
    both = [min(s.before, s.after) for s in axes]
    x = _padded(x, [(s.before - n, s.after - n) for s, n in zip(axes, both)])
    return convolve(len(axes), x, w, bias, strides or 1, both, dilations or 1, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    axes = _window_axes(x, w.shape[2:], strides, dilations, pads, auto_pad)
    y = convolve_transposed(len(axes), x, w, None, strides or 1, 0, 0, group, dilations or 1)
    spare = output_padding or [0] * len(axes)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (output_shape or [s.size * s.stride for s in axes])[-len(axes) :]
        totals = [have + more - want for have, more, want in zip(y.shape[2:], spare, wanted)]
        axes = [s.padded_by(max(total, 0), auto_pad) for s, total in zip(axes, totals)]
        spare = [more - min(total, 0) for more, total in zip(spare, totals)]
    y = _padded(y, [(-s.before, more - s.after) for s, more in zip(axes, spare)])
    return y if bias is None else y + by_channel(y, bias)[0]


def _taps(
    x: Tensor, axes: Sequence[WindowAxis], ceil_mode: int, value: float, past: float
) -> Tensor:
    """Unfold the windows into a last axis, with `value` in the padding and `past` beyond it."""
    x = _padded(x, [(s.before, s.after) for s in axes], value)
    x = _padded(x, [(0, s.overhang(ceil_mode)) for s in axes], past)
    for axis, s in enumerate(axes, 2):
        x = x.unfold(axis, s.reach, s.stride)[..., :: s.dilation]
    return x.flatten(-len(axes))


def _native_pool_args(x: Tensor, axes: Sequence[WindowAxis]) -> list[Any] | None:
    """Return the kernel size, stride and padding, if nnframe's pooling can express them."""
    fits = x.is_floating_point() and all(s.before == s.after <= s.kernel // 2 for s in axes)
    return list(zip(*((s.kernel, s.stride, s.before) for s in axes))) if fits else None


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    outputs: int,
) -> Any:
    axes = _window_axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    ceil_mode = ceil_mode and auto_pad == "NOTSET"
    if outputs == 1 and (ours := _native_pool_args(x, axes)):
        return getattr(F, f"max_pool{len(axes)}d")(x, *ours, dilations or 1, bool(ceil_mode))
    lowest = -math.inf if x.is_floating_point() else nf.iinfo(x.dtype).min
    y, tap = _taps(x, axes, ceil_mode, lowest, lowest).max(-1, True)
    if outputs == 1:
        return y.squeeze(-1)
    order = (0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1])
    places = nf.arange(x.numel(), device=x.device).view(x.permute(order).shape).permute(order)
    return y.squeeze(-1), _taps(places, axes, ceil_mode, -1, -1).gather(-1, tap).squeeze(-1)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    axes = _window_axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    ceil_mode = ceil_mode and auto_pad == "NOTSET"
    if all(s.dilation == 1 for s in axes) and (ours := _native_pool_args(x, axes)):
        return getattr(F, f"avg_pool{len(axes)}d")(x, *ours, ceil_mode, bool(count_include_pad))
    counts = _taps(x.new_ones(1, 1, *x.shape[2:]), axes, ceil_mode, count_include_pad, 0).sum(-1)
    return _taps(x, axes, ceil_mode, 0, 0).sum(-1) / counts
