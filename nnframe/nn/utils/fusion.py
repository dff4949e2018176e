"""Folding a batch norm's running statistics into the layer before it, for inference."""

from __future__ import annotations

import copy
from typing import Any

from nnframe.core.modes import using
from nnframe.errors import ArgumentError
from nnframe.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_linear_bn_eval"]


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """Return a copy of `conv` that computes `bn(conv(x))`."""
    if conv.training or bn.training or bn.running_var is None:
        raise ArgumentError("fusing takes two layers in eval mode, and running statistics.")
    fused, weight = copy.deepcopy(conv), conv.weight
    with using(grad=False):
        scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
        bias = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
        bias = bias if bn.bias is None else bias + bn.bias
        scaled = weight * scale.view(-1, *[1] * (weight.ndim - 1 - transpose))
    fused.weight = Parameter(scaled.to(weight.dtype), weight.requires_grad)
    fused.bias = Parameter(bias.to(weight.dtype), weight.requires_grad)
    return fused


def fuse_linear_bn_eval(linear: Any, bn: Any) -> Any:
    """Return a copy of `linear` that computes `bn(linear(x))`."""
    return fuse_conv_bn_eval(linear, bn)
