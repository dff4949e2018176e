"""Normalisation of each sample by its own statistics: layer, RMS, group and instance."""

from __future__ import annotations

import math
import operator
from functools import lru_cache, reduce

import numpy as np

from nnframe.core.autocast import widened_on_cpu, widens_on_gpu
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.spec import Ints, Spec
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import Sizes, same_dtype
from nnframe.ops.nn.batch_norm import (
    batch_norm,
    check_channels,
    check_running,
    update_running_stats,
)
from nnframe.ops.nn.group_norm import GROUP_NORM, GroupNormOptions
from nnframe.ops.nn.layer_norm import LAYER_NORM, LayerNormOptions
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.views import ints


def _by_groups(
    how: GroupNormOptions, input: Tensor, weight: Tensor | None, bias: Tensor | None
) -> list[Tensor]:
    x, channels = input.to(input.dtype.compute), input.shape[1]
    weight = x.new_ones(channels) if weight is None else weight.to(x.dtype)
    bias = x.new_zeros(channels) if bias is None else bias.to(x.dtype)
    y, *statistics = apply(GROUP_NORM, (x, weight, bias), how)
    return [y.to(input.dtype), *statistics]


def _last_dims(op: str, input: Tensor, normalized_shape: Sizes, *parameters: Tensor | None) -> int:
    if not isinstance(input, Tensor):
        raise not_a_tensor(op, input)
    specs = [x._spec for x in parameters if x is not None]
    return _checked_dims(op, ints(op, (normalized_shape,)), input._spec, *specs)


@lru_cache(maxsize=1 << 10)
def _checked_dims(op: str, shape: Ints, x: Spec, *parameters: Spec) -> int:
    same_dtype(op, input=x)
    found = [x.shape[-len(shape) :], *(spec.shape for spec in parameters)]
    if any(each != shape for each in found):
        raise ShapeError(
            f"{op}: the input's last dims, the weight and any bias must all have the "
            f"normalized_shape {shape}, but have {', '.join(str(tuple(each)) for each in found)}."
        )
    return len(shape)


def _by_rows(
    how: LayerNormOptions, input: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    if weight is None and bias is not None:
        weight = bias.new_ones(bias.shape)
    dtype = input.dtype
    operands = [x.to(dtype.compute) for x in (input, weight, bias) if x is not None]
    result: Tensor = apply(LAYER_NORM, operands, how)
    return result.to(dtype)


@cached
@widens_on_gpu
def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    dims = _last_dims("layer_norm", input, normalized_shape, weight, bias)
    return _by_rows(LayerNormOptions(dims, eps, centers=True), input, weight, bias)


@cached
def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Normalise by the root mean square. The default `eps` is the compute type's epsilon."""
    dims = _last_dims("rms_norm", input, normalized_shape, weight)
    eps = float(np.finfo(input.dtype.compute.numpy).eps) if eps is None else eps
    return _by_rows(LayerNormOptions(dims, eps, centers=False), input, weight, None)


@cached
@widens_on_gpu
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    check_channels("group_norm", input, weight=weight, bias=bias)
    channels = input.shape[1]
    if num_groups < 1 or channels % num_groups:
        raise ArgumentError(
            f"group_norm: num_groups={num_groups} must divide the {channels} channels "
            f"of the input {tuple(input.shape)}."
        )
    return _by_groups(GroupNormOptions(operator.index(num_groups), eps), input, weight, bias)[0]


@cached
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
    check_running(op, running_mean, running_var)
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
    y, *statistics = _by_groups(GroupNormOptions(max(input.shape[1], 1), eps), input, weight, bias)
    if running_mean is not None and running_var is not None and input.numel():
        mean, variance = (x.detach().mean(0) for x in statistics)
        update_running_stats(running_mean, running_var, mean, variance, momentum, count)
    return y


@cached
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide each value by a power of the mean square of `size` neighbouring channels."""
    check_channels("local_response_norm", input)
    if size < 1:
        raise ArgumentError(f"local_response_norm: size must be at least 1, not {size}.")
    input = widened_on_cpu(input) if input.ndim > 3 else input  # PyTorch pools that in 3-D
    x = input.to(input.dtype.compute)
    squares = pad(x.square(), [0, 0] * (x.ndim - 2) + [size // 2, (size - 1) // 2])
    sums = reduce(Tensor.add, [squares.narrow(1, i, x.shape[1]) for i in range(size)])
    return (x / (k + sums * (alpha / size)) ** beta).to(input.dtype)
