"""The fused op under group and instance normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec, channels_last
from nnframe.core.tensor import Tensor
from nnframe.ops.nn.batch_norm import by_channel
from nnframe.ops.nn.layer_norm import affine
from nnframe.ops.shape.views import as_shape


class GroupNormOptions(NamedTuple):
    """The attributes of the op from (x, weight, bias) to (result, means, variances)."""

    number: int
    eps: float


def _shapes(how: GroupNormOptions, x: Spec, *parameters: Spec) -> tuple[Spec, ...]:
    each = x.new((x.shape[0], how.number))
    return x.new(x.shape, order=channels_last), each, each


def _definition(how: GroupNormOptions, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
    batch, channels, *sizes = x.shape
    groups = as_shape(x, (batch, how.number, channels // how.number, math.prod(sizes)))
    mean = groups.mean((2, 3), True)
    centered = groups - mean
    variance = centered.square().mean((2, 3), True)
    y = as_shape(centered * (variance + how.eps).rsqrt(), x.shape)
    return affine(y, *by_channel(x, *parameters)), mean.flatten(1), variance.flatten(1)


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> Sequence[Tensor]:
    x, weight, _, *statistics = saved
    results: list[Tensor] = apply(GROUP_NORM_GRAD, (grads[0], x, weight, *statistics), call.attrs)
    return results


def _gradient_shapes(
    how: GroupNormOptions, g: Spec, x: Spec, weight: Spec, *_: Spec
) -> tuple[Spec, ...]:
    return x.new(x.shape, order=channels_last), x.new(weight.shape), x.new(weight.shape)


GROUP_NORM = Op("group_norm", _shapes, definition=_definition, backward=_backward, keeps=(1, 2))
GROUP_NORM_GRAD = Op("group_norm_grad", _gradient_shapes)
