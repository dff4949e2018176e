"""Fused attention, whose kernels never hold the whole matrix of weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnframe.core.device import Device
from nnframe.core.dispatch import apply, copy_in
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec, row_major
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where


class Attention(NamedTuple):
    """The inputs are q, k and v with the same leading dims, perhaps a bias with no gradient, and
    with `dropout` a mask of the weights that are kept.

    The gradient's are those, then g, and then the result and the reserve if there is a reserve.
    """

    scale: float
    causal: bool = False
    dropout: float = 0

    @property
    def rescale(self) -> float:
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0


def cudnn_overreads_keys(how: Attention, queries: int, keys: int) -> bool:
    """Tell whether cuDNN's backward would weight the unused half of its last tile of keys.

    That weight overflows if all real scores are very negative, and gives NaN (pytorch#196678).
    """
    return keys % 128 == 64 and not (how.causal and queries <= keys)


def causal_mask(queries: int, keys: int, device: Device) -> Tensor:
    """Return a mask that is True where a key comes after the query."""
    return iota(keys, device) > iota(queries, device).unsqueeze(1)


def attention_weights(how: Attention, q: Tensor, k: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return the softmax of the scores, in float32 at least. A fully masked row gets zeros."""
    scores = (q.to(q.dtype.compute) * how.scale) @ k.to(q.dtype.compute).mT
    if how.causal:
        hidden = causal_mask(q.shape[-2], k.shape[-2], q.device)
        if bias is None:
            return where(hidden, -math.inf, scores).softmax(-1)
        bias = where(hidden, -math.inf, bias)
    if bias is None:
        return scores.softmax(-1)
    blind = (bias == -math.inf).all(-1, True)
    return where(blind, 0, (scores + where(blind, 0, bias)).softmax(-1))


def weighted(weights: Tensor, v: Tensor) -> Tensor:
    return (weights @ v.to(weights.dtype)).to(v.dtype)


def _definition(how: Attention, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
    if not how.dropout:
        return weighted(attention_weights(how, q, k, *masks), v)
    return weighted(attention_weights(how, q, k, *masks[:-1]) * masks[-1], v) * how.rescale


def _gradient_definition(how: Attention, *inputs: Tensor) -> Sequence[Tensor]:
    """Compute the backward pass in plain ops, where only the forward pass had a kernel."""
    q, k, v, *masks, g = inputs[:-2]
    survival = masks.pop() * how.rescale if how.dropout else 1
    weights = attention_weights(how, q, k, *masks)
    excess = (g.to(weights.dtype) @ v.to(weights.dtype).mT) * survival
    dscores = (excess - (excess * weights).sum(-1, True)) * weights * how.scale
    return weighted(dscores, k), weighted(dscores.mT, q), weighted((weights * survival).mT, g)


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> Sequence[Tensor]:
    g, inputs = grads[0], saved[: len(needs)]
    kept = saved[len(needs) :] if len(call.outputs) > 1 else ()
    if kept and (g._spec.strides[-1] != 1 or g._spec.overlaps):
        g = copy_in(g, row_major)
    results: list[Tensor] = apply(ATTENTION_GRAD, (*inputs, g, *kept), call.attrs)
    return results


def _products(call: Call, by_keys: int, by_values: int) -> int:
    q, k, v = (spec.shape for spec in call.inputs[:3])
    scores: int = math.prod(q[:-1]) * k[-2] // (1 + call.attrs.causal)
    return scores * (by_keys * k[-1] + by_values * v[-1])


def _result_shape(how: Attention, q: Spec, k: Spec, v: Spec, *masks: Spec) -> Spec:
    return q.new((*q.shape[:-1], v.shape[-1]))


ATTENTION = Op(
    "attention",
    _result_shape,
    definition=_definition,
    backward=_backward,
    keeps=(0, -1),
    products=lambda call: _products(call, 1, 1),
)
ATTENTION_GRAD = Op(
    "attention_grad",
    lambda how, *specs: [spec.new(spec.shape) for spec in specs[:3]],
    definition=_gradient_definition,
    products=lambda call: _products(call, 3, 2),
)
