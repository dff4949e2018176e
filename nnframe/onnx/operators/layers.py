"""Matrix multiplication, normalisation, softmax and dropout."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.core.spec import axis_of
from nnframe.core.tensor import Tensor
from nnframe.onnx.operators.registry import OPERATORS, choice, operator


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, weight = a.mT if transA and a.ndim > 1 else a, b if transB else b.t()
    if alpha == beta == 1:
        return F.linear(a, weight, c)
    y = F.linear(a, weight) * alpha
    return (y if c is None or not beta else y + c * beta).to(a.dtype)


def _along(
    function: Callable[[Tensor, int], Tensor], x: Tensor, *, axis: int | None = None, opset: int
) -> Tensor:
    """Apply a softmax along an axis. Before opset 13, that spans all the following axes too."""
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)


def _log_softmax(x: Tensor, axis: int) -> Any:
    """ONNX asks for relative precision even in a log-probability that is nearly 0."""
    top, place = x.to(x.dtype.compute).max(axis, True)
    others = (x - top).exp().scatter(axis, place, 0).sum(axis, True)
    return (x - top - others.log1p()).to(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return nf.zeros_like(x).scatter(axis, x.argmax(axis, True), 1)


OPERATORS |= {
    "Hardmax": partial(_along, _hardmax),
    "LogSoftmax": partial(_along, _log_softmax),
    "Softmax": partial(_along, nf.softmax),
    "MatMul": lambda a, b: a @ b,
    "LpNormalization": lambda x, axis=-1, p=2: (
        x / nf.where((n := x.norm(p, axis, True)) == 0, 1, n)
    ),
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: F.group_norm(
        x, x.size(1), scale, bias, epsilon
    ),
    "GroupNormalization": lambda x, scale, bias, num_groups, epsilon=1e-5, stash_type=1: (
        F.group_norm(x, num_groups, scale, bias, epsilon)
    ),
}


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
) -> Any:
    choice("spatial", spatial, {1: None})
    if not training_mode:
        choice("the number of outputs", outputs, {1: None})
        return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
    axes = (0, *range(2, x.ndim))
    seen = x.detach().mean(axes), x.detach().var(axes, correction=0)
    running = (new.lerp(old, momentum) for new, old in zip(seen, (mean, variance)))
    return F.batch_norm(x, None, None, scale, bias, training=True, eps=epsilon), *running


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Any:
    axes = tuple(range(axis_of("LayerNormalization", axis, x.ndim), x.ndim))
    shape = x.shape[axes[0] :]
    if all(each is None or each.shape == shape for each in (scale, bias)):
        y = F.layer_norm(x, shape, scale, bias, epsilon)
    else:
        y = F.layer_norm(x, shape, eps=epsilon) * scale + (0 if bias is None else bias)
    if outputs == 1:
        return y
    return y, x.float().mean(axes, True), (x.float().var(axes, False, True) + epsilon).rsqrt()


@operator("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return F.rms_norm(x, x.shape[axis:], eps=epsilon) * scale


@operator("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = F.pad(x.to(x.dtype.compute).square().movedim(1, -1), [(size - 1) // 2, size // 2])
    means = squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1)
    return (x / (means * alpha + bias) ** beta).to(x.dtype)


@operator("Dropout")
def dropout(
    x: Tensor,
    ratio: float | None = None,
    training_mode: bool | None = None,
    *,
    seed: int = 0,
    outputs: int,
) -> Any:
    """The masks come from nnframe's generator, whatever the seed."""
    if not training_mode:
        return (x, nf.ones_like(x, dtype=nf.bool)) if outputs > 1 else x
    mask = F.dropout(nf.ones_like(x), 0.5 if ratio is None else ratio)
    return x * mask, mask != 0
