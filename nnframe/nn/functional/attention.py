"""Scaled dot-product attention."""

from __future__ import annotations

import math

from nnframe.core import dtypes
from nnframe.core.autocast import lowers
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.dtypes import DType
from nnframe.core.runtime.backend import backend_of
from nnframe.core.spec import broadcasts_to
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError
from nnframe.nn.functional.dropout import check_probability, dropout
from nnframe.ops.checks import same_dtype
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.nn.attention import (
    ATTENTION,
    Attention,
    attention_weights,
    for_each_head,
    weighted,
)
from nnframe.ops.random import draw


def as_bias(op: str, mask: Tensor, dtype: DType, hidden: bool = True) -> Tensor:
    """Convert a mask to an additive bias. In a bool mask, the value `hidden` becomes -inf."""
    if mask.dtype is dtypes.bool_:
        return where(mask == hidden, -math.inf, 0.0).to(dtype)
    if not mask.is_floating_point():
        raise DTypeError(
            f"{op}: a mask must be bool or floating-point, not {mask.dtype.name}. Call .bool()."
        )
    return mask.to(dtype)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    p: float,
    scale: float | None = None,
    causal: bool = False,
    need_weights: bool = False,
    is_grouped: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Return attention's result and, if they are needed, its weights in float32 at least."""
    check_probability("dropout", p)
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    how = Attention(
        float(scale), bool(causal), float(p), backend_of(query.device).has_flash_attention
    )
    dtype = query.dtype if how.is_flash else query.dtype.compute
    q, k, v = (x.to(dtype) for x in (query, key, value))
    is_fused = not need_weights and (bias is None or not bias.requires_grad)
    is_shared = is_grouped and k.shape[:-2] == v.shape[:-2] == (*q.shape[:-3], k.shape[-3])
    if is_grouped and not (is_shared and is_fused and how.is_flash):
        k, v = for_each_head(k, q), for_each_head(v, q)
    if is_fused and (is_shared or q.shape[:-2] == k.shape[:-2] == v.shape[:-2]):
        masks = [] if bias is None else [bias.to(dtype.compute)]
        if p:
            masks.append(draw(q.new_empty(()).expand(*q.shape[:-2], 1, q.shape[-2] + k.shape[-2])))
        result: Tensor = apply(ATTENTION, (q, k, v, *masks), how)
        return result.to(query.dtype), None
    weights = dropout(attention_weights(how, q, k, bias), p)
    return weighted(weights, v).to(query.dtype), weights if need_weights else None


def _check_groups(op: str, x: Tensor, query: Tensor) -> None:
    if min(x.ndim, query.ndim) < 3 or query.shape[-3] % x.shape[-3]:
        raise ShapeError(
            f"{op}: with enable_gqa, the heads (dim -3) of the keys and values {tuple(x.shape)} "
            f"must divide those of the query {tuple(query.shape)}."
        )


@cached
@lowers
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A bool mask is True where a query may look; any other is added to the scores."""
    op = "scaled_dot_product_attention"
    if not all(isinstance(x, Tensor) for x in (query, key, value)):
        raise not_a_tensor(op, query, key, value)
    same_dtype(op, query=query._spec, key=key._spec, value=value._spec)
    q, k, v = (tuple(x.shape) for x in (query, key, value))
    if min(map(len, (q, k, v))) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise ShapeError(
            f"{op}: expected a query (..., L, E), a key (..., S, E) and a value (..., S, V), "
            f"but got {q}, {k} and {v}."
        )
    if enable_gqa:
        _check_groups(op, key, query)
        _check_groups(op, value, query)
    bias, wide = None, query.dtype.compute
    if attn_mask is not None:
        heads = (*k[:-3], 1) if enable_gqa else k[:-2]
        scores = (*broadcast_shape(op, q[:-2], heads), q[-2], k[-2])
        if not broadcasts_to(attn_mask.shape, scores):
            raise ShapeError(
                f"{op}: the mask {tuple(attn_mask.shape)} does not broadcast to the scores "
                f"{scores}. Give it a dim of size 1 wherever it is shared."
            )
        bias = as_bias(op, attn_mask, wide, hidden=False)
    return attend(query, key, value, bias, dropout_p, scale, is_causal, False, enable_gqa)[0]
