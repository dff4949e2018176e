"""Attention with several heads, between trained projections."""

from __future__ import annotations

from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.nn import init
from nnframe.nn.functional.dropping import check_probability
from nnframe.nn.functional.multihead import OP, Heads, check_heads
from nnframe.nn.modules.linear import Linear
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.ops.creation import empty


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
        super().__init__()
        check_heads(embed_dim, num_heads)
        check_probability(OP, dropout)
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
        if (weights := self.in_proj_weight) is None:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        biases = self.in_proj_bias, self.bias_k, self.bias_v
        dropout = self.dropout if self.training else 0
        heads = Heads(
            self.num_heads, weights, *biases, self.add_zero_attn, dropout, self.batch_first
        )
        options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        merged, attention = heads(query, key, value, *options)
        return self.out_proj(merged), attention
