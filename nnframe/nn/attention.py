"""Attention with several heads, between trained projections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn import init
from nnframe.nn.functional.attention import as_bias, attend, future
from nnframe.nn.functional.dropping import check_probability
from nnframe.nn.linear import Linear
from nnframe.nn.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.ops.creation import empty
from nnframe.ops.join import cat, pad
from nnframe.ops.linalg import linear

_OP = "MultiheadAttention"


def _expect_mask(name: str, mask: Tensor, *shapes: Ints) -> None:
    if mask.shape not in shapes:
        raise ShapeError(
            f"{_OP}: {name} must be {' or '.join(map(str, shapes))}, not {tuple(mask.shape)}. "
            "If the batch is in dim 0 of the inputs, pass batch_first=True."
        )


class MultiheadAttention(Module):
    """Its bool masks are True where a query may not look; others are added to the scores."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ArgumentError(
                f"{_OP}: embed_dim={embed_dim} must be a positive multiple of "
                f"num_heads={num_heads}."
            )
        check_probability(_OP, dropout)
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def parameter(wanted: bool, *shape: int) -> Any:
            return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None

        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = parameter(packed, 3 * embed_dim, embed_dim)
        self.q_proj_weight = parameter(not packed, embed_dim, embed_dim)
        self.k_proj_weight = parameter(not packed, embed_dim, self.kdim)
        self.v_proj_weight = parameter(not packed, embed_dim, self.vdim)
        self.in_proj_bias = parameter(bias, 3 * embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.bias_k = parameter(add_bias_kv, 1, 1, embed_dim)
        self.bias_v = parameter(add_bias_kv, 1, 1, embed_dim)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.startswith("bias"):
                init.xavier_normal_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)

    def _check(self, *inputs: Tensor) -> None:
        q, k, v = (tuple(x.shape) for x in inputs)
        axis, widths = int(not self.batch_first), (self.embed_dim, self.kdim, self.vdim)
        fits = len(q) == len(k) in (2, 3) and k[:-1] == v[:-1] and (q[-1], k[-1], v[-1]) == widths
        if not fits or (len(q) == 3 and q[axis] != k[axis]):
            form = "(N, {}, {})" if self.batch_first else "({}, N, {})"
            raise ShapeError(
                f"{_OP}: with batch_first={self.batch_first}, the query, key and value must be "
                f"{', '.join(map(form.format, 'LSS', widths))}, or all without N, "
                f"but are {q}, {k}, {v}."
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        if self.in_proj_weight is not None:
            if query is key is value:
                return linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
            weights = self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(linear, (query, key, value), weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """As (N, heads, length, head_dim)."""
        batch = x.unsqueeze(0) if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)
        return batch.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2)

    def _bias(
        self, q: Tensor, keys: int, mask: Tensor | None, padding: Tensor | None, batched: bool
    ) -> Tensor | None:
        """Both masks, as one term for the scores."""
        (batch, heads, queries, _), bias = q.shape, None
        if mask is not None:
            _expect_mask("attn_mask", mask, (queries, keys), (batch * heads, queries, keys))
            bias = as_bias(_OP, mask, q.dtype.compute)
            bias = bias if mask.ndim == 2 else bias.unflatten(0, (batch, heads))
        if padding is not None:
            _expect_mask("key_padding_mask", padding, (batch, keys) if batched else (keys,))
            term = as_bias(_OP, padding, q.dtype.compute).view(batch, 1, 1, keys)
            bias = term if bias is None else bias + term
        return bias

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result and the weights. `is_causal` makes the mask if none is given."""
        self._check(query, key, value)
        q, k, v = map(self._heads, self._project(query, key, value))
        keys, batched = k.shape[2], query.ndim == 3
        if is_causal and attn_mask is None:
            attn_mask = future(q.shape[2], keys, q.device)
        bias = self._bias(q, keys, attn_mask, key_padding_mask, batched)
        if self.bias_k is not None:
            k = cat([k, self._heads(self.bias_k).expand(len(k), -1, -1, -1)], 2)
            v = cat([v, self._heads(self.bias_v).expand(len(v), -1, -1, -1)], 2)
        if self.add_zero_attn:
            k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
        if bias is not None and k.shape[2] > keys:
            bias = pad(bias, (0, k.shape[2] - keys))

        heads, weights = attend(q, k, v, bias, self.dropout if self.training else 0, None)
        merged = heads.transpose(1, 2) if self.batch_first else heads.permute(2, 0, 1, 3)
        result = self.out_proj(merged.reshape(query.shape))
        if not need_weights:
            return result, None
        weights = (weights.mean(1) if average_attn_weights else weights).to(query.dtype)
        return result, weights if batched else weights.squeeze(0)
