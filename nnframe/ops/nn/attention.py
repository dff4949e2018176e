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
from nnframe.ops.fused import Fused


class Attention(NamedTuple):
    """The inputs are q, k and v with the same leading dims, perhaps a bias with no gradient, and
    with `dropout` its seeds. With `is_flash`, groups of q's heads may share those of k and v, and
    the results are laid out like the inputs.

    The gradient's are those, then g, and then the result and the reserve if there is a reserve.
    """

    scale: float
    causal: bool = False
    dropout: float = 0
    is_flash: bool = False

    @property
    def rescale(self) -> float:
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0

    @property
    def threshold(self) -> int:
        return min(round(self.dropout * 2**32), 2**32 - 1)


@Fused
def _survives(of_queries: Tensor, of_keys: Tensor, threshold: int) -> Tensor:
    """Return the mask of `dropout_hash`, in scalar.h.

    Each query and each key of each head draws a seed, and a weight's fate is a hash of its two. So
    nothing of the weights' size is drawn or kept, and a kernel may visit them in any order.
    """
    x = (((of_queries * 2**24).long() ^ (of_keys * 2**24).long()) * 0x21F0AAAD) & 0xFFFFFFFF
    return (((x ^ (x // 2**16)) * 0x735A2D97) & 0xFFFFFFFF) >= threshold


def _survival(how: Attention, seeds: Tensor, queries: int) -> Tensor:
    mask: Tensor = _survives(seeds[..., :queries].mT, seeds[..., queries:], how.threshold)
    return mask


def for_each_head(x: Tensor, query: Tensor) -> Tensor:
    """Repeat each head of keys or values for the group of the query's heads that shares it."""
    if min(x.ndim, query.ndim) < 3 or x.shape[-3] == query.shape[-3]:
        return x
    group = query.shape[-3] // x.shape[-3]
    return x.unsqueeze(-3).expand(*x.shape[:-2], group, -1, -1).flatten(-4, -3)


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
    k, v = for_each_head(k, q), for_each_head(v, q)
    if not how.dropout:
        return weighted(attention_weights(how, q, k, *masks), v)
    weights = attention_weights(how, q, k, *masks[:-1])
    return weighted(weights * _survival(how, masks[-1], q.shape[-2]), v) * how.rescale


def _gradient_definition(how: Attention, *inputs: Tensor) -> Sequence[Tensor]:
    """Compute the backward pass in plain ops, where only the forward pass had a kernel."""
    q, shared, v, *masks, g = inputs[:-2]
    k, v = for_each_head(shared, q), for_each_head(v, q)
    survival = _survival(how, masks.pop(), q.shape[-2]) * how.rescale if how.dropout else 1
    weights = attention_weights(how, q, k, *masks)
    excess = (g.to(weights.dtype) @ v.to(weights.dtype).mT) * survival
    dscores = (excess - (excess * weights).sum(-1, True)) * weights * how.scale
    of_keys = weighted(dscores.mT, q), weighted((weights * survival).mT, g)
    if k is shared:
        return weighted(dscores, k), *of_keys
    return weighted(dscores, k), *(x.unflatten(-3, (shared.shape[-3], -1)).sum(-3) for x in of_keys)


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> Sequence[Tensor]:
    g, inputs = grads[0], saved[: len(needs)]
    kept = saved[len(needs) :] if len(call.outputs) > 1 else ()
    if kept and not (g._spec.strides[-1] == 1 and g._spec.is_dense() and g._spec.aligned):
        g = copy_in(g, row_major)
    results: list[Tensor] = apply(ATTENTION_GRAD, (*inputs, g, *kept), call.attrs)
    return results


def _products(call: Call, by_keys: int, by_values: int) -> int:
    q, k, v = (spec.shape for spec in call.inputs[:3])
    scores: int = math.prod(q[:-1]) * k[-2] // (1 + call.attrs.causal)
    return scores * (by_keys * k[-1] + by_values * v[-1])


def _laid_out(how: Attention, model: Spec, width: int) -> Spec:
    """Return a result's spec. In the model's order, its heads are joined again without a copy."""
    shape, follows = (*model.shape[:-1], width), how.is_flash and model.strides[-1] == 1
    return model.but(shape=shape).like() if follows and model.shape[-1] > 1 else model.new(shape)


ATTENTION = Op(
    "attention",
    lambda how, q, k, v, *masks: _laid_out(how, q, v.shape[-1]),
    definition=_definition,
    backward=_backward,
    keeps=(0, -1),
    products=lambda call: _products(call, 1, 1),
)
ATTENTION_GRAD = Op(
    "attention_grad",
    lambda how, *specs: [_laid_out(how, spec, spec.shape[-1]) for spec in specs[:3]],
    definition=_gradient_definition,
    products=lambda call: _products(call, 3, 2),
)
