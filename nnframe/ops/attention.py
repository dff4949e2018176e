"""The fused op under attention, which never holds all the weights at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnframe.core.device import Device
from nnframe.core.dispatch import apply
from nnframe.core.kernel import Call
from nnframe.core.op import Op
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.binary import where
from nnframe.ops.creation import iota


class Attention(NamedTuple):
    """The inputs are q, k and v with the same leading dims, and perhaps a bias with no gradient."""

    scale: float
    causal: bool = False


def future(queries: int, keys: int, device: Device) -> Tensor:
    """True where a key comes after the query."""
    return iota(keys, device) > iota(queries, device).unsqueeze(1)


def attention_weights(how: Attention, q: Tensor, k: Tensor, bias: Tensor | None = None) -> Tensor:
    """A query that may see no key gets zeros."""
    scores = (q * how.scale) @ k.mT
    if how.causal:
        hidden = future(q.shape[-2], k.shape[-2], q.device)
        if bias is None:
            return where(hidden, -math.inf, scores).softmax(-1)
        bias = where(hidden, -math.inf, bias)
    if bias is None:
        return scores.softmax(-1)
    blind = (bias == -math.inf).all(-1, True)
    return where(blind, 0, (scores + where(blind, 0, bias)).softmax(-1))


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> Sequence[Tensor]:
    results: list[Tensor] = apply(ATTENTION_GRAD, (*saved, grads[0]), call.attrs)
    return results


def _products(call: Call, by_keys: int, by_values: int) -> int:
    q, k, v = (spec.shape for spec in call.inputs[:3])
    scores: int = math.prod(q[:-1]) * k[-2] // (1 + call.attrs.causal)
    return scores * (by_keys * k[-1] + by_values * v[-1])


def _result_shape(how: Attention, q: Spec, k: Spec, v: Spec, *bias: Spec) -> Spec:
    return q.new((*q.shape[:-1], v.shape[-1]))


ATTENTION = Op(
    "attention",
    _result_shape,
    definition=lambda how, q, k, v, *bias: attention_weights(how, q, k, *bias) @ v,
    backward=_backward,
    products=lambda call: _products(call, 1, 1),
)
ATTENTION_GRAD = Op(
    "attention_grad",
    lambda how, *specs: [spec.new(spec.shape) for spec in specs[:3]],
    products=lambda call: _products(call, 3, 2),
)
