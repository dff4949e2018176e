"""Attention with several heads, from the inputs' projections to the heads put side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnframe.core.caching.call_cache import cached
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError, refuse
from nnframe.nn.functional.attention import as_bias, attend
from nnframe.ops.linalg.matmul import linear
from nnframe.ops.nn.attention import causal_mask
from nnframe.ops.shape.join import cat
from nnframe.ops.shape.pad import pad

OP = "MultiheadAttention"


def check_heads(embed_dim: int, num_heads: int) -> None:
    if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
        raise ArgumentError(
            f"{OP}: embed_dim={embed_dim} must be a positive multiple of num_heads={num_heads}."
        )


def _expect_mask(name: str, mask: Tensor, *shapes: Ints) -> None:
    if mask.shape not in shapes:
        raise ShapeError(
            f"{OP}: {name} must be {' or '.join(map(str, shapes))}, not {tuple(mask.shape)}. "
            "If the batch is in dim 0 of the inputs, pass batch_first=True."
        )


def _bias(
    q: Tensor, keys: int, mask: Tensor | None, padding: Tensor | None, batched: bool
) -> Tensor | None:
    """Merge the attention mask and the padding mask into one additive bias."""
    (batch, heads, queries, _), bias = q.shape, None
    if mask is not None:
        _expect_mask("attn_mask", mask, (queries, keys), (batch * heads, queries, keys))
        bias = as_bias(OP, mask, q.dtype.compute)
        bias = bias if mask.ndim == 2 else bias.unflatten(0, (batch, heads))
    if padding is not None:
        _expect_mask("key_padding_mask", padding, (batch, keys) if batched else (keys,))
        term = as_bias(OP, padding, q.dtype.compute).view(batch, 1, 1, keys)
        bias = term if bias is None else bias + term
    return bias


class Heads(NamedTuple):
    """Multi-head attention up to the output projection, with its weights and settings."""

    number: int
    weights: Tensor | Sequence[Tensor]  # for the query, the key and the value, perhaps stacked
    bias: Tensor | None
    bias_k: Tensor | None
    bias_v: Tensor | None
    add_zero_attn: bool
    dropout: float
    batch_first: bool

    def _check(self, widths: Ints, *inputs: Tensor) -> None:
        (q, k, v), axis = (tuple(x.shape) for x in inputs), int(not self.batch_first)
        fits = len(q) == len(k) in (2, 3) and k[:-1] == v[:-1] and (q[-1], k[-1], v[-1]) == widths
        if not fits or (len(q) == 3 and q[axis] != k[axis]):
            form = "(N, {}, {})" if self.batch_first else "({}, N, {})"
            raise ShapeError(
                f"{OP}: with batch_first={self.batch_first}, the query, key and value must be "
                f"{', '.join(map(form.format, 'LSS', widths))}, or all without N, "
                f"but are {q}, {k}, {v}."
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        weights = self.weights
        if not isinstance(weights, Tensor):
            self._check(tuple(weight.shape[-1] for weight in weights), query, key, value)
        else:
            self._check((weights.shape[-1],) * 3, query, key, value)
            if query is key is value:
                return linear(query, weights, self.bias).chunk(3, -1)
            weights = weights.chunk(3)
        biases = [None] * 3 if self.bias is None else self.bias.chunk(3)
        return list(map(linear, (query, key, value), weights, biases))

    def _split(self, x: Tensor) -> Tensor:
        """Reshape a projection to (N, heads, length, head_dim)."""
        batch = x.unsqueeze(0) if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)
        return batch.unflatten(2, (self.number, x.shape[-1] // self.number)).transpose(1, 2)

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None,
        need_weights: bool,
        attn_mask: Tensor | None,
        average_attn_weights: bool,
        is_causal: bool,
    ) -> tuple[Tensor, Tensor | None]:
        q, k, v = map(self._split, self._project(query, key, value))
        keys, batched = k.shape[2], query.ndim == 3
        # As in PyTorch, is_causal vouches for the mask, so that the future need not be computed.
        plain = self.bias_k is None and not self.add_zero_attn and key_padding_mask is None
        causal = is_causal and plain and not need_weights
        if is_causal and not causal and attn_mask is None:
            attn_mask = causal_mask(q.shape[2], keys, q.device)
        bias = _bias(q, keys, attn_mask, key_padding_mask, batched)
        if self.bias_k is not None and self.bias_v is not None:
            k = cat([k, self._split(self.bias_k).expand(len(k), -1, -1, -1)], 2)
            v = cat([v, self._split(self.bias_v).expand(len(v), -1, -1, -1)], 2)
        if self.add_zero_attn:
            k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
        if bias is not None and k.shape[2] > keys:
            bias = pad(bias, (0, k.shape[2] - keys))

        heads, weights = attend(
            q, k, v, None if causal else bias, self.dropout, None, causal, need_weights
        )
        merged = heads.transpose(1, 2) if self.batch_first else heads.permute(2, 0, 1, 3)
        if weights is None:
            return merged.reshape(query.shape), None
        weights = (weights.mean(1) if average_attn_weights else weights).to(query.dtype)
        return merged.reshape(query.shape), weights if batched else weights.squeeze(0)


@cached
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Compute what `nn.MultiheadAttention` does, with the batch in dim 1."""
    op = "multi_head_attention_forward"
    refuse(op, static_k=static_k is not None, static_v=static_v is not None)
    check_heads(embed_dim_to_check, num_heads)
    if query.shape[-1:] != (embed_dim_to_check,):
        raise ShapeError(
            f"{op}: embed_dim_to_check is {embed_dim_to_check}, but the query {tuple(query.shape)}."
        )
    separate = [x for x in (q_proj_weight, k_proj_weight, v_proj_weight) if x is not None]
    weights = (
        (separate if len(separate) == 3 else None) if use_separate_proj_weight else in_proj_weight
    )
    if weights is None or (bias_k is None) != (bias_v is None):
        raise ArgumentError(
            f"{op}: it needs in_proj_weight, or use_separate_proj_weight=True and three weights; "
            "and both of bias_k and bias_v, or neither."
        )
    dropout = dropout_p if training else 0
    heads = Heads(num_heads, weights, in_proj_bias, bias_k, bias_v, add_zero_attn, dropout, False)
    options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
    merged, attention = heads(query, key, value, *options)
    return linear(merged, out_proj_weight, out_proj_bias), attention
