"""One layer of a transformer's encoder, and one of its decoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.functional.activations import gelu, relu
from nnframe.nn.modules.activation import Dropout
from nnframe.nn.modules.attention import MultiheadAttention
from nnframe.nn.modules.batchnorm import LayerNorm
from nnframe.nn.modules.linear import Linear
from nnframe.nn.modules.module import Module

Activation = str | Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": relu, "gelu": gelu}


class _Layer(Module):
    """Attention blocks and then a feed-forward block, each with its own norm and dropout."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise ArgumentError(
                f'{type(self).__name__}: activation is "relu", "gelu" or a function, '
                f"not {activation!r}."
            )
        shared = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(
                name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        self.norm_first = norm_first
        blocks = range(1, len(self._attentions) + 2)
        for i in blocks:
            self.add_module(f"norm{i}", LayerNorm(d_model, layer_norm_eps, **shared))
        for i in blocks:
            self.add_module(f"dropout{i}", Dropout(dropout))
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    def _residual(self, x: Tensor, norm: Module, block: Callable[..., Tensor], *args: Any) -> Any:
        return x + block(norm(x), *args) if self.norm_first else norm(x + block(x, *args))

    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask}
        y, _ = self.self_attn(x, x, x, **masks, need_weights=False, is_causal=is_causal)
        return self.dropout1(y)

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward network."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Any:
        masks = src_mask, src_key_padding_mask, is_causal
        x = self._residual(src, self.norm1, self._sa_block, *masks)
        return self._residual(x, self.norm2, self._ff_block)

    def _ff_block(self, x: Tensor) -> Any:
        return self.dropout2(self._feed_forward(x))


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's output, and a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        masks = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        x = self._residual(tgt, self.norm1, self._sa_block, *masks)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._residual(x, self.norm2, self._mha_block, memory, *masks)
        return self._residual(x, self.norm3, self._ff_block)

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask}
        y, _ = self.multihead_attn(x, mem, mem, **masks, need_weights=False, is_causal=is_causal)
        return self.dropout2(y)

    def _ff_block(self, x: Tensor) -> Any:
        return self.dropout3(self._feed_forward(x))
