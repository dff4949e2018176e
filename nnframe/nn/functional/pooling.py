"""Max, average and adaptive pooling of signals and images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from nnframe.core.dispatch import apply
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import Sizes, as_images, from_images, hashable, per_axis
from nnframe.ops.pool import MAX_POOL, SUM_POOL, Axis, Window

OutputSize = int | Sequence[int | None]


@lru_cache(maxsize=1 << 10)
def _regular(op: str, sizes: Ints, ceil_mode: bool, *arguments: Any) -> Window:
    kernel, stride, padding, dilation = arguments
    named = {"kernel_size": kernel, "stride": kernel if stride in (None, ()) else stride}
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
    return Window(*[Axis(1, 1, 1), *axes][-2:])


def _adaptive(op: str, sizes: Ints, output_size: OutputSize) -> Window:
    given = output_size if isinstance(output_size, Sequence) else [output_size] * len(sizes)
    if len(given) != len(sizes) or 0 in sizes:
        raise ShapeError(
            f"{op}: an input of size {tuple(sizes)} cannot be pooled to {output_size}."
        )
    wanted = [size if out is None else out for size, out in zip(sizes, given)]
    outs = per_axis(op, "output_size", wanted, len(sizes), least=0)
    return Window(*[Axis(1, 1), *map(Axis, sizes, outs)][-2:])


def _maximum(x: Tensor, window: Window, input: Tensor, spatial: int, return_indices: bool) -> Any:
    y, index = apply(MAX_POOL, (x,), window)
    result = from_images(y, input, spatial)
    return (result, from_images(index.long(), input, spatial)) if return_indices else result


def _average(x: Tensor, window: Window, count_padding: bool, divisor: int | None = None) -> Tensor:
    def counts(axis: Axis) -> list[int]:
        margin = axis.padding if count_padding else 0
        spans = map(axis.span, range(axis.out))
        return [min(span.stop, axis.size + margin) - max(span.start, -margin) for span in spans]

    heights, widths = map(counts, window)
    if divisor is None and len({*heights}) == len({*widths}) == 1:
        divisor = heights[0] * widths[0]
    if divisor:
        means: Tensor = apply(SUM_POOL, (x,), (window, 1 / divisor))
        return means
    sums: Tensor = apply(SUM_POOL, (x.to(x.dtype.compute),), (window, 1.0))
    areas = sums.new_tensor([h * w for h in heights for w in widths])
    return (sums / areas.view(sums.shape[2:])).to(x.dtype)


def _max_pool(spatial: int) -> Callable[..., Any]:
    op = f"max_pool{spatial}d"

    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        x = as_images(op, input, spatial)
        window = _regular(
            op, x.shape[-spatial:], ceil_mode, *hashable(kernel_size, stride, padding, dilation)
        )
        return _maximum(x, window, input, spatial, return_indices)

    return max_pool


def _avg_pool(spatial: int) -> Callable[..., Tensor]:
    op = f"avg_pool{spatial}d"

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
        x = as_images(op, input, spatial)
        window = _regular(
            op, x.shape[-spatial:], ceil_mode, *hashable(kernel_size, stride, padding, 1)
        )
        return from_images(_average(x, window, count_include_pad, divisor_override), input, spatial)

    return avg_pool


def _adaptive_max_pool(spatial: int) -> Callable[..., Any]:
    op = f"adaptive_max_pool{spatial}d"

    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Any:
        x = as_images(op, input, spatial)
        return _maximum(
            x, _adaptive(op, x.shape[-spatial:], output_size), input, spatial, return_indices
        )

    return adaptive_max_pool


def _adaptive_avg_pool(spatial: int) -> Callable[..., Tensor]:
    op = f"adaptive_avg_pool{spatial}d"

    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
        x = as_images(op, input, spatial)
        window = _adaptive(op, x.shape[-spatial:], output_size)
        return from_images(_average(x, window, count_padding=False), input, spatial)

    return adaptive_avg_pool


max_pool1d, max_pool2d = map(_max_pool, (1, 2))
avg_pool1d, avg_pool2d = map(_avg_pool, (1, 2))
adaptive_max_pool1d, adaptive_max_pool2d = map(_adaptive_max_pool, (1, 2))
adaptive_avg_pool1d, adaptive_avg_pool2d = map(_adaptive_avg_pool, (1, 2))
