"""Normalisation of each sample by its own statistics: layer, RMS, group and instance."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from nnframe.core.casts import widens_on_gpu
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import Sizes, same_dtype
from nnframe.ops.join import pad
from nnframe.ops.layer_norm import LAYER_NORM, Standardize, affine
from nnframe.ops.norm import batch_norm, by_channel, check_channels, track
from nnframe.ops.views import as_shape, ints


def _standardized(input: Tensor, dims: Ints, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The result in float32 at least, with the mean and the variance."""
    x = input.to(input.dtype.compute)
    mean = x.mean(dims, True)
    centered = x - mean
    variance = centered.square().mean(dims, True)
    return centered * (variance + eps).rsqrt(), mean, variance


def _affine_by_channel(y: Tensor, *vectors: Tensor | None) -> Tensor:
    return affine(y, *(None if v is None else by_channel(y, v)[0] for v in vectors))


def _last_dims(op: str, input: Tensor, normalized_shape: Sizes, *parameters: Tensor | None) -> int:
    if not isinstance(input, Tensor):
        raise not_a_tensor(op, input)
    same_dtype(op, input=input._spec)
    shape = ints(op, (normalized_shape,))
    found = [input.shape[-len(shape) :], *(x.shape for x in parameters if x is not None)]
    if any(each != shape for each in found):
        raise ShapeError(
            f"{op}: the input's last dims, the weight and any bias must all have the "
            f"normalized_shape {shape}, but have {', '.join(str(tuple(each)) for each in found)}."
        )
    return len(shape)


def _by_rows(how: Standardize, input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is None and bias is not None:
        weight = bias.new_ones(bias.shape)
    operands = [x.to(input.dtype.compute) for x in (input, weight, bias) if x is not None]
    result: Tensor = apply(LAYER_NORM, operands, how)
    return result.to(input.dtype)


@widens_on_gpu
def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    dims = _last_dims("layer_norm", input, normalized_shape, weight, bias)
    return _by_rows(Standardize(dims, eps, centers=True), input, weight, bias)


def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Without `eps`, it is the precision of float32, or of float64 for that dtype."""
    dims = _last_dims("rms_norm", input, normalized_shape, weight)
    eps = float(np.finfo(input.dtype.compute.numpy).eps) if eps is None else eps
    return _by_rows(Standardize(dims, eps, centers=False), input, weight, None)


@widens_on_gpu
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    check_channels("group_norm", input, weight=weight, bias=bias)
    batch, channels, *sizes = input.shape
    if num_groups < 1 or channels % num_groups:
        raise ArgumentError(
            f"group_norm: num_groups={num_groups} must divide the {channels} channels "
            f"of the input {tuple(input.shape)}."
        )
    groups = as_shape(input, (batch, num_groups, channels // num_groups, math.prod(sizes)))
    y = as_shape(_standardized(groups, (2, 3), eps)[0], input.shape)
    return _affine_by_channel(y, weight, bias).to(input.dtype)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    op, running = "instance_norm", {"running_mean": running_mean, "running_var": running_var}
    check_channels(op, input, **running, weight=weight, bias=bias)
    if not use_input_stats:
        if running_mean is None or running_var is None:
            raise ArgumentError(
                f"{op}: without use_input_stats, pass running_mean and running_var."
            )
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if (count := math.prod(input.shape[2:])) == 1:
        raise ShapeError(
            f"{op}: each channel of a sample needs more than 1 value, but the input is "
            f"{tuple(input.shape)}. Use a larger input, or layer_norm."
        )
    y, *statistics = _standardized(input, tuple(range(2, input.ndim)), eps)
    if running_mean is not None and running_var is not None and input.numel():
        mean, variance = (x.detach().mean(0).flatten() for x in statistics)
        track(running_mean, running_var, mean, variance, momentum, count)
    return _affine_by_channel(y, weight, bias).to(input.dtype)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Each value over a power of the mean square of `size` neighbouring channels."""
    check_channels("local_response_norm", input)
    if size < 1:
        raise ArgumentError(f"local_response_norm: size must be at least 1, not {size}.")
    x = input.to(input.dtype.compute)
    squares = pad(x.square(), [0, 0] * (x.ndim - 2) + [size // 2, (size - 1) // 2])
    sums = reduce(Tensor.add, [squares.narrow(1, i, x.shape[1]) for i in range(size)])
    return (x / (k + sums * (alpha / size)) ** beta).to(input.dtype)
