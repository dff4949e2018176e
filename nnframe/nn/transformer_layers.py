"""One layer of a transformer's encoder, and one of its decoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.functional.activations import gelu, relu
from nnframe.nn.modules.activation import MultiheadAttention
from nnframe.nn.modules.dropout import Dropout
from nnframe.nn.modules.linear import Linear
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.normalization import LayerNorm

Activation = str | Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": relu, "gelu": gelu}


def _get_activation_fn(activation: str) -> Callable[[Tensor], Tensor]:
    if activation not in _ACTIVATIONS:
        raise ArgumentError(f'activation is "relu", "gelu" or a function, not {activation!r}.')
    return _ACTIVATIONS[activation]


def _add_feed_forward_and_norms(
    layer: Module,
    blocks: int,
    d_model: int,
    dim_feedforward: int,
    dropout: float,
    activation: Activation,
    eps: float,
    **shared: Any,
) -> None:
    """Add the feed-forward network, and a norm and a dropout for each of the layer's blocks."""
    layer.linear1 = Linear(d_model, dim_feedforward, **shared)
    layer.dropout = Dropout(dropout)
    layer.linear2 = Linear(dim_feedforward, d_model, **shared)
    for i in range(blocks):
        layer.add_module(f"norm{i + 1}", LayerNorm(d_model, eps, **shared))
    for i in range(blocks):
        layer.add_module(f"dropout{i + 1}", Dropout(dropout))
    layer.activation = _get_activation_fn(activation) if isinstance(activation, str) else activation


def _residual(
    layer: Module, x: Tensor, norm: Module, block: Callable[..., Tensor], *args: Any
) -> Any:
    return x + block(norm(x), *args) if layer.norm_first else norm(x + block(x, *args))


def _attend(
    attention: Module,
    x: Tensor,
    memory: Tensor,
    mask: Tensor | None,
    padding: Tensor | None,
    is_causal: bool,
) -> Any:
    return attention(
        x,
        memory,
        memory,
        attn_mask=mask,
        key_padding_mask=padding,
        need_weights=False,
        is_causal=is_causal,
    )[0]


def _feed_forward(layer: Module, x: Tensor) -> Any:
    return layer.linear2(layer.dropout(layer.activation(layer.linear1(x))))


class TransformerEncoderLayer(Module):
    """Self-attention and a feed-forward network."""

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
        shared = {"bias": bias, "device": device, "dtype": dtype}
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, batch_first=batch_first, **shared
        )
        self.norm_first = norm_first
        options = d_model, dim_feedforward, dropout, activation, layer_norm_eps
        _add_feed_forward_and_norms(self, 2, *options, **shared)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Any:
        masks = src_mask, src_key_padding_mask, is_causal
        x = _residual(self, src, self.norm1, self._sa_block, *masks)
        return _residual(self, x, self.norm2, self._ff_block)

    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Any:
        return self.dropout2(_feed_forward(self, x))


class TransformerDecoderLayer(Module):
    """Self-attention, attention to the encoder's output, and a feed-forward network."""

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
        shared = {"bias": bias, "device": device, "dtype": dtype}
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, batch_first=batch_first, **shared
        )
        self.multihead_attn = MultiheadAttention(
            d_model, nhead, dropout, batch_first=batch_first, **shared
        )
        self.norm_first = norm_first
        options = d_model, dim_feedforward, dropout, activation, layer_norm_eps
        _add_feed_forward_and_norms(self, 3, *options, **shared)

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
        x = _residual(self, tgt, self.norm1, self._sa_block, *masks)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = _residual(self, x, self.norm2, self._mha_block, memory, *masks)
        return _residual(self, x, self.norm3, self._ff_block)

    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        y = _attend(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal)
        return self.dropout2(y)

    def _ff_block(self, x: Tensor) -> Any:
        return self.dropout3(_feed_forward(self, x))
