"""Max, average, power-average and adaptive pooling of signals, images and volumes.

The ops pool images. A volume has its planes pooled, and then its depth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from nnframe.core.autocast import widened_on_cpu
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply
from nnframe.core.dtypes import Kind
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.batching import as_batch, like_input
from nnframe.nn.functional.conv import as_planes
from nnframe.ops.checks import Sizes, floats_or_cpu_integers, hashable, per_axis, same_dtype
from nnframe.ops.indexing.gather_scatter import IndexOptions, scatter_into
from nnframe.ops.nn.pool import MAX_POOL, SUM_POOL, Axis, Window
from nnframe.ops.overrides import call_override
from nnframe.ops.reduce.norms import root
from nnframe.ops.shape.views import ints

Axes = tuple[Axis, ...]
OutputSize = int | Sequence[int | None]


@lru_cache(maxsize=1 << 10)
def _regular(op: str, sizes: Ints, ceil_mode: bool, *arguments: Any) -> Axes:
    kernel, stride, padding, dilation = arguments
    has_stride = stride is not None and ints(op, (stride,))
    named = {"kernel_size": kernel, "stride": stride if has_stride else kernel}
    named |= {"padding": padding, "dilation": dilation}
    values = [
        per_axis(op, name, v, len(sizes), least=name != "padding") for name, v in named.items()
    ]
    axes = []
    for size, k, s, p, d in zip(sizes, *values):
        if 2 * p > k:
            raise ArgumentError(f"{op}: padding {p} is more than half of kernel_size {k}.")
        room = size + 2 * p - d * (k - 1) - 1
        out = (room + (s - 1 if ceil_mode else 0)) // s + 1
        if ceil_mode and (out - 1) * s >= size + p:  # the last window must start inside
            out -= 1
        if out < 1 or size < 1:
            raise ShapeError(
                f"{op}: a window of {kernel} does not fit an input of size {tuple(sizes)}. "
                "Use fewer pooling stages, a smaller kernel or a larger input."
            )
        axes.append(Axis(size, out, k, s, p, d))
    return tuple(axes)


def _adaptive(op: str, sizes: Ints, output_size: OutputSize) -> Axes:
    given = output_size if isinstance(output_size, Sequence) else [output_size] * len(sizes)
    if len(given) != len(sizes) or 0 in sizes:
        raise ShapeError(
            f"{op}: an input of size {tuple(sizes)} cannot be pooled to {output_size}."
        )
    wanted = [size if out is None else out for size, out in zip(sizes, given)]
    outs = per_axis(op, "output_size", wanted, len(sizes), least=0)
    return tuple(map(Axis, sizes, outs))


def _along_depth(planes: Tensor, x: Tensor, depth: Axis) -> tuple[Tensor, Window]:
    """Return images with a row for each pooled plane of `x`, and the window over those rows."""
    rows = planes.flatten(2).unflatten(0, (x.shape[0], x.shape[2])).transpose(1, 2)
    return rows, Window(depth, Axis(rows.shape[3], rows.shape[3], 1))


def _maximum(x: Tensor, axes: Axes, indices: bool = True) -> Sequence[Tensor]:
    """Return a batch's maxima and, with `indices`, their flat positions in each channel."""
    if len(axes) == 2:
        both: Sequence[Tensor] = apply(MAX_POOL, (x,), Window(*axes))
        return both
    if len(axes) == 1:
        return [y.squeeze(2) for y in _maximum(x.unsqueeze(2), (Axis(1, 1, 1), *axes))]
    planes, within = _maximum(as_planes(x), axes[1:])
    rows, window = _along_depth(planes, x, axes[0])
    y, place = _maximum(rows, window)
    results = [y]
    if indices:
        depth = place.long().clamp(min=0) // window.width.size
        within = _along_depth(within, x, axes[0])[0]
        results.append(depth * (x.shape[3] * x.shape[4]) + within.gather(2, depth))
    return [each.unflatten(3, planes.shape[2:]) for each in results]


def _max_result(x: Tensor, axes: Axes, input: Tensor, return_indices: bool) -> Any:
    if x._is_wrapper:
        return call_override(f"max_pool{len(axes)}d", x, axes, return_indices)
    y, *index = _maximum(x, axes, return_indices)
    result = like_input(y, input)
    return (result, like_input(index[0].long(), input)) if return_indices else result


def _taps(count_padding: bool, axis: Axis, i: int) -> int:
    span, margin = axis.span(i), axis.padding if count_padding else 0
    return min(span.stop, axis.size + margin) - max(span.start, -margin)


def _image_average(x: Tensor, window: Window, count_padding: bool, divisor: int | None) -> Tensor:
    count = partial(_taps, count_padding)

    def is_even(axis: Axis) -> bool:
        if axis.kernel:
            return count(axis, 0) == count(axis, axis.out - 1) == axis.kernel
        return axis.out > 0 and axis.size % axis.out == 0

    if divisor is None and all(map(is_even, window)):
        divisor = count(window.height, 0) * count(window.width, 0)
    if divisor:
        means: Tensor = apply(SUM_POOL, (x,), (window, 1 / divisor))
        return means
    sums: Tensor = apply(SUM_POOL, (x.to(x.dtype.compute),), (window, 1.0))
    heights, widths = (sums.new_tensor([count(a, i) for i in range(a.out)]) for a in window)
    return (sums / heights.outer(widths)).to(x.dtype)


def _average(x: Tensor, axes: Axes, count_padding: bool, divisor: int | None = None) -> Tensor:
    if x.dtype.kind is Kind.INT and divisor != 1:
        return _integer_average(x, axes, count_padding, divisor)
    if len(axes) == 2:
        return _image_average(x, Window(*axes), count_padding, divisor)
    if len(axes) == 1:
        return _average(x.unsqueeze(2), (Axis(1, 1, 1), *axes), count_padding, divisor).squeeze(2)
    floats_or_cpu_integers("pool", input=x._spec)
    planes = _average(as_planes(x.to(x.dtype.compute)), axes[1:], count_padding, divisor)
    y = _average(*_along_depth(planes, x, axes[0]), count_padding, 1 if divisor else None)
    return y.unflatten(3, planes.shape[2:]).to(x.dtype)


def _integer_average(x: Tensor, axes: Axes, count_padding: bool, divisor: int | None) -> Tensor:
    """Divide each exact sum once, and round towards 0."""
    sums = _average(x.long(), axes, count_padding, 1)
    counts = sums.new_full((), divisor or 1)
    for axis in () if divisor else axes:
        taps = sums.new_tensor([_taps(count_padding, axis, i) for i in range(axis.out)])
        counts = counts.unsqueeze(-1) * taps
    return sums.div(counts, rounding_mode="trunc").to(x.dtype)


def _batch(op: str, input: Tensor, spatial: int) -> Tensor:
    """PyTorch's CPU autocast pools volumes in float32."""
    return as_batch(op, widened_on_cpu(input) if spatial == 3 else input, spatial)


def _max_pool(spatial: int) -> Callable[..., Any]:
    op = f"max_pool{spatial}d"

    @cached
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        x = _batch(op, input, spatial)
        axes = _regular(
            op, x.shape[2:], ceil_mode, *hashable(kernel_size, stride, padding, dilation)
        )
        return _max_result(x, axes, input, return_indices)

    return max_pool


def _avg_pool(spatial: int) -> Callable[..., Tensor]:
    op = f"avg_pool{spatial}d"

    @cached
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        if divisor_override == 0:
            raise ArgumentError(f"{op}: divisor_override must not be 0.")
        x = _batch(op, input, spatial)
        axes = _regular(op, x.shape[2:], ceil_mode, *hashable(kernel_size, stride, padding, 1))
        return like_input(_average(x, axes, count_include_pad, divisor_override), input)

    return avg_pool


def _lp_pool(spatial: int) -> Callable[..., Tensor]:
    op = f"lp_pool{spatial}d"

    @cached
    def lp_pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """Take the root of each window's sum of powers. One that is cut counts as if whole."""
        if not norm_type:
            raise ArgumentError(f"{op}: norm_type must not be 0.")
        x = _batch(op, input, spatial)
        same_dtype(op, input=x._spec)
        axes = _regular(op, x.shape[2:], ceil_mode, *hashable(kernel_size, stride, 0, 1))
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            return like_input(sign * _maximum(sign * x.abs(), axes, False)[0], input)
        means = _average(x.to(x.dtype.compute) ** norm_type, axes, count_padding=True)
        sums = means * math.prod(axis.kernel for axis in axes)
        return like_input(root(sums, norm_type).to(x.dtype), input)

    return lp_pool


def _adaptive_max_pool(spatial: int) -> Callable[..., Any]:
    op = f"adaptive_max_pool{spatial}d"

    @cached
    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Any:
        x = _batch(op, input, spatial)
        return _max_result(x, _adaptive(op, x.shape[2:], output_size), input, return_indices)

    return adaptive_max_pool


def _adaptive_avg_pool(spatial: int) -> Callable[..., Tensor]:
    op = f"adaptive_avg_pool{spatial}d"

    @cached
    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
        x = _batch(op, input, spatial)
        axes = _adaptive(op, x.shape[2:], output_size)
        return like_input(_average(x, axes, count_padding=False), input)

    return adaptive_avg_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))


def _max_unpool(spatial: int) -> Callable[..., Tensor]:
    op = f"max_unpool{spatial}d"

    @cached
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        x = as_batch(op, widened_on_cpu(input), spatial)
        if indices.shape != input.shape:
            raise ShapeError(
                f"{op}: the indices are {tuple(indices.shape)}, but the input {tuple(input.shape)}."
            )
        kernel = per_axis(op, "kernel_size", kernel_size, spatial)
        steps = per_axis(op, "stride", stride or kernel, spatial)
        pads = per_axis(op, "padding", padding, spatial, least=0)
        usual = [(n - 1) * s + k - 2 * p for n, s, k, p in zip(x.shape[2:], steps, kernel, pads)]
        sizes = usual if output_size is None else list(output_size)[-spatial:]
        if len(sizes) != spatial or any(abs(a - b) >= s for a, b, s in zip(sizes, usual, steps)):
            raise ShapeError(
                f"{op}: output_size must be less than a stride from {usual}, but is {sizes}."
            )
        values = x.flatten(2)
        result = x.new_zeros(*x.shape[:2], math.prod(sizes))
        scatter_into(result, 2, indices.reshape(values.shape), values, IndexOptions(op))
        return like_input(result.unflatten(2, sizes), input)

    return max_unpool


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
