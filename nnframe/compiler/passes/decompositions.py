"""Fused ops and their gradients in plain tensor ops, written so that they fuse into few passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.core import dtypes
from nnframe.core.dispatch import apply
from nnframe.core.op import MAP, Op
from nnframe.core.spec import Spec, channels_last
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import IndexOptions, take
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD, by_channel
from nnframe.ops.nn.conv import CONV, Conv
from nnframe.ops.nn.cross_entropy import (
    CROSS_ENTROPY,
    CROSS_ENTROPY_GRAD,
    CrossEntropyOptions,
    weighted_total,
)
from nnframe.ops.nn.group_norm import GROUP_NORM, GROUP_NORM_GRAD, GroupNormOptions
from nnframe.ops.nn.layer_norm import LAYER_NORM, LAYER_NORM_GRAD, LayerNormOptions, affine
from nnframe.ops.nn.softmax import SOFTMAX_GRAD, SOFTMAX_VALUES, Softmax

LARGE = 1 << 20  # elements from which a pass over memory costs more than a few small launches

Rule = Callable[..., Sequence[Tensor]]  # from the attributes and inputs to the outputs
Condition = Callable[[Program, Instruction], bool]
RULES: dict[Op, tuple[Rule, Condition]] = {}


def _decomposes(op: Op, condition: Condition) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.setdefault(op, (rule, condition))[0]


def _has_rows(x: Spec, width: int) -> bool:
    return 1 < width <= (nests.SHORT_ROW if x.numel // width < nests.FEW_ROWS else nests.MAX_WIDTH)


# ---- Along rows


def _has_short_rows(program: Program, step: Instruction) -> bool:
    x = step.inputs[0].spec
    return _has_rows(x, math.prod(x.shape[-step.attrs.dims :]))


def _standardized(how: LayerNormOptions, x: Tensor) -> tuple[Callable[..., Tensor], Tensor, Tensor]:
    """Return the mean along a row as a function, the centred rows, and their inverse deviations."""
    dims, share = tuple(range(-how.dims, 0)), 1 / math.prod(x.shape[-how.dims :])

    def mean(x: Tensor) -> Tensor:
        return x.sum(dims, True) * share

    centred = x - mean(x) if how.centers else x
    return mean, centred, (mean(centred * centred) + how.eps).rsqrt()


@_decomposes(LAYER_NORM, _has_short_rows)
def _layer_norm(how: LayerNormOptions, x: Tensor, *parameters: Tensor) -> list[Tensor]:
    _, centred, inverse = _standardized(how, x)
    return [affine(centred * inverse, *parameters)]


@_decomposes(LAYER_NORM_GRAD, _has_short_rows)
def _layer_norm_grad(how: LayerNormOptions, g: Tensor, x: Tensor, *weight: Tensor) -> list[Tensor]:
    (mean, centred, inverse), scaled = _standardized(how, x), affine(g, *weight)
    rest = scaled - centred * (mean(scaled * centred) * inverse * inverse)
    dx = (rest - mean(scaled) if how.centers else rest) * inverse
    row = x.shape[-how.dims :]
    return [dx, *(term.view(-1, *row).sum(0) for term in (g * (centred * inverse), g))]


def _is_innermost(program: Program, step: Instruction) -> bool:
    y, dim = step.outputs[0].spec, step.attrs.dim
    return _has_rows(y, y.shape[dim])


@_decomposes(SOFTMAX_VALUES, _is_innermost)
def _softmax(how: Softmax, x: Tensor) -> list[Tensor]:
    shifted = x - x.amax(how.dim, True)
    total = (powers := shifted.exp()).sum(how.dim, True)
    return [shifted - total.log() if how.log else powers * (1 / total)]


@_decomposes(SOFTMAX_GRAD, _is_innermost)
def _softmax_grad(how: Softmax, g: Tensor, y: Tensor) -> list[Tensor]:
    assert SOFTMAX_GRAD.definition is not None
    return [SOFTMAX_GRAD.definition(how, g, y)]


def _has_many_logits(program: Program, step: Instruction) -> bool:
    """The rules leave out the rows' statistics, so no later program may need them."""
    is_forward = step.op is CROSS_ENTROPY
    logits = step.inputs[not is_forward].spec
    is_large = logits.numel >= 2 * LARGE and _has_rows(logits, logits.shape[1])
    return is_large and (not is_forward or program.is_private(step.outputs[1]))


def _log_probabilities(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return them in two terms, as their sum would lose the smaller, and where the labels are."""
    wide = logits.to(logits.dtype.compute)
    shifted = wide - wide.amax(1, True)
    is_label = iota(logits.shape[1], logits.device) == labels.unsqueeze(1)
    return shifted, shifted.exp().sum(1, True).log(), is_label


@_decomposes(CROSS_ENTROPY, _has_many_logits)
def _cross_entropy(how: CrossEntropyOptions, logits: Tensor, labels: Tensor) -> list[Tensor]:
    counted, classes = labels != how.ignore_index, logits.new_zeros(()).expand(logits.shape[1])
    zeros = take(classes, 0, where(counted, labels, 0), IndexOptions("cross_entropy"))  # or raises
    shifted, log_sum, is_label = _log_probabilities(logits, labels)
    losses = log_sum.view(-1) - where(is_label, shifted, 0).sum(1)
    return [weighted_total(where(counted, losses, 0) + zeros, counted, how.reduction)]


@_decomposes(CROSS_ENTROPY_GRAD, _has_many_logits)
def _cross_entropy_grad(
    how: CrossEntropyOptions, g: Tensor, logits: Tensor, labels: Tensor, _: Tensor
) -> list[Tensor]:
    counted, scale = labels != how.ignore_index, g.to(g.dtype.compute).unsqueeze(-1)
    scale = scale / counted.sum().clamp(min=1) if how.reduction == "mean" else scale
    shifted, log_sum, is_label = _log_probabilities(logits, labels)
    probabilities = (shifted - log_sum).exp()
    excess = where(is_label, probabilities - 1, probabilities)
    return [where(counted.unsqueeze(1), excess * scale, 0)]


# ---- Along channels


def _is_half(program: Program, x: Ref) -> bool:
    """Tell whether values have half precision, perhaps widened by a cast."""
    if x.spec.dtype in dtypes.HALVES or not program.is_value(x):
        return x.spec.dtype in dtypes.HALVES
    step = program.instructions[program.writers[x.storage][0]]
    is_cast = step.op is MAP and len(step.attrs.steps) == 1
    return is_cast and step.inputs[0].spec.dtype in dtypes.HALVES


def _has_large_half_images(program: Program, step: Instruction) -> bool:
    """Only the few digits of half precision allow the rules' single pass in float32."""
    x = step.inputs[step.op in (BATCH_NORM_GRAD, GROUP_NORM_GRAD)]
    is_tall = x.spec.ndim > 2 and math.prod(x.spec.shape[2:]) >= 16 and x.spec.shape[1] > 1
    return (
        x.spec.numel >= LARGE
        and is_tall
        and x.spec.is_dense(channels_last)
        and _is_half(program, x)
    )


def _over_pixels(x: Tensor, of_batch: bool) -> Tensor:
    """Sum for each channel of each image, or of the batch."""
    return x.sum(tuple(range(2, x.ndim)) + (0,) * of_batch, True, dtype=dtypes.float32)


def _moments(x: Tensor, of_batch: bool) -> tuple[Tensor, Tensor]:
    """Return means and variances, from sums that are shifted by a central pixel."""
    middle = [slice(n // 2, n // 2 + 1) for n in x.shape[2:]]
    origin = x[(slice(1 if of_batch else None), slice(None), *middle)].float()
    shifted, share = x - origin, origin.numel() / x.numel()
    offset = _over_pixels(shifted, of_batch) * share
    square = _over_pixels(shifted * shifted, of_batch) * share
    return origin + offset, (square - offset * offset).relu()


def _normalized(x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x * scale + (bias - mean * scale)


def _sums_for_gradients(g: Tensor, x: Tensor, mean: Tensor, of_batch: bool) -> list[Tensor]:
    """Return the sums of g, and of g times the centred x."""
    plain = _over_pixels(g, of_batch)
    return [plain, _over_pixels(g.float() * x, of_batch) - mean * plain]


@_decomposes(BATCH_NORM, _has_large_half_images)
def _batch_norm(eps: float, x: Tensor, *parameters: Tensor) -> list[Tensor]:
    (mean, variance), (weight, bias) = _moments(x, True), by_channel(x, *parameters)
    y = _normalized(x, mean, weight * (variance + eps).rsqrt(), bias)
    return [y, mean.view(-1), variance.view(-1)]


@_decomposes(BATCH_NORM_GRAD, _has_large_half_images)
def _batch_norm_grad(eps: float, g: Tensor, x: Tensor, *vectors: Tensor) -> list[Tensor]:
    weight, mean, variance = by_channel(x, *vectors)
    plain, centred = _sums_for_gradients(g, x, mean, True)
    inverse, share = (variance + eps).rsqrt(), -x.shape[1] / x.numel()
    scale = weight * inverse
    slope, level = centred * inverse * inverse * scale * share, plain * scale * share
    dx = g * scale + _normalized(x, mean, slope, level)
    return [dx, (centred * inverse).view(-1), plain.view(-1)]


def _in_groups(how: GroupNormOptions, x: Tensor, *values: Tensor) -> list[Tensor]:
    """View what varies by image, by channel or by both as (images, groups, channels of one)."""
    return [each.view(-1, how.number, x.shape[1] // how.number) for each in values]


def _as_channels(x: Tensor, like: Tensor, *values: Tensor) -> list[Tensor]:
    shape = (*x.shape[:2], *[1] * (x.ndim - 2))
    return [each.expand_as(like).reshape(shape) for each in values]


@_decomposes(GROUP_NORM, _has_large_half_images)
def _group_norm(how: GroupNormOptions, x: Tensor, *parameters: Tensor) -> list[Tensor]:
    means, variances, weight, bias = _in_groups(how, x, *_moments(x, False), *parameters)
    mean = means.mean(2, True)
    variance = (variances + (means - mean).square()).mean(2, True)
    scale = weight * (variance + how.eps).rsqrt()
    scale, shift = _as_channels(x, means, scale, bias - mean * scale)
    return [x * scale + shift, mean.flatten(1), variance.flatten(1)]


@_decomposes(GROUP_NORM_GRAD, _has_large_half_images)
def _group_norm_grad(
    how: GroupNormOptions, g: Tensor, x: Tensor, weight: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    sums = _over_pixels(g, False), _over_pixels(g * x, False)
    plain, products, weight = _in_groups(how, x, *sums, weight)
    mean, inverse = mean.unsqueeze(2), (variance.unsqueeze(2) + how.eps).rsqrt()
    centred, share = (products - mean * plain) * inverse, -mean.numel() / x.numel() * inverse
    slope = (centred * weight).sum(2, True) * share * inverse
    level = (plain * weight).sum(2, True) * share - mean * slope
    scale, slope, level = _as_channels(x, plain, weight * inverse, slope, level)
    return [g * scale + (x * slope + level), centred.sum(0).view(-1), plain.sum(0).view(-1)]


def _has_bias_apart(program: Program, step: Instruction) -> bool:
    """In half precision a convolution's bias is a pass of its own, which its readers can absorb."""
    y = step.outputs[0].spec
    return len(step.inputs) == 3 and y.dtype in dtypes.HALVES and y.numel >= LARGE


@_decomposes(CONV, _has_bias_apart)
def _convolution(how: Conv, x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
    y: Any = apply(CONV, (x, weight), how)
    return [y + by_channel(y, bias)[0]]
