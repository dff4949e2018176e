"""Max-pooled values, put back where they came from, with zeros between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn.functional.batching import as_batch, like_input
from nnframe.ops.checks import Sizes, per_axis
from nnframe.ops.indexing.gather_scatter import Lookup, scatter_into


def _max_unpool(spatial: int) -> Callable[..., Tensor]:
    op = f"max_unpool{spatial}d"

    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        x = as_batch(op, input, spatial)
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
        scatter_into(result, 2, indices.reshape(values.shape), values, Lookup(op))
        return like_input(result.unflatten(2, sizes), input)

    max_unpool.__name__ = max_unpool.__qualname__ = op
    return max_unpool


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
