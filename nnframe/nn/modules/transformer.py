"""Transformer layers, stacks of them, and the whole encoder-decoder."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from nnframe.core import settings
from nnframe.core.device import resolve
from nnframe.core.modes import thread
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn import init
from nnframe.nn.functional.activation import gelu, relu
from nnframe.nn.functional.attention import as_bias
from nnframe.nn.modules.activation import GELU, MultiheadAttention, ReLU
from nnframe.nn.modules.container import ModuleList
from nnframe.nn.modules.dropout import Dropout
from nnframe.nn.modules.linear import Linear
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.normalization import LayerNorm
from nnframe.ops.nn.attention import causal_mask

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


def _get_clones(module: Module, N: int) -> ModuleList:
    """Return `N` copies of a layer, which all start from its weights."""
    return ModuleList([deepcopy(module) for _ in range(N)])


def _can_drop_padding(layer: Module) -> bool:
    """Return whether PyTorch would run a stack of such layers on sequences without padding."""
    return (
        isinstance(layer, TransformerEncoderLayer)
        and not layer.norm_first
        and layer.self_attn.batch_first
        and layer.self_attn.in_proj_bias is not None
        and layer.self_attn.num_heads % 2 == 0
        and (layer.activation in (relu, gelu) or isinstance(layer.activation, ReLU | GELU))
        and layer.norm1.eps == layer.norm2.eps
    )


def _dropped_positions(
    encoder: TransformerEncoder, src: Tensor, mask: Tensor | None, padding: Tensor | None
) -> Tensor | None:
    """Return the positions that PyTorch's nested tensors would leave out, if it used them."""
    if padding is None or mask is not None or not encoder.use_nested_tensor:
        return None
    first = encoder.layers[0]
    if first.training or src.ndim != 3 or padding.shape != src.shape[:2]:
        return None
    is_taped = thread.grad and any(x.requires_grad for x in (src, *first.parameters()))
    if is_taped or (thread.autocast is not None and thread.autocast.cuda is not None):
        return None
    dropped = padding != 0
    if encoder.mask_check:  # all of the padding must follow the sequences
        dropped = dropped & (dropped[:, 1:] | ~dropped[:, :-1]).all()
    return dropped.unsqueeze(-1)


class TransformerEncoder(Module):
    """In inference, padding at the ends is zero before the last norm wherever PyTorch's is.

    `enable_nested_tensor=False` turns that off.
    """

    use_nested_tensor = False

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = _get_clones(encoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _can_drop_padding(encoder_layer)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        dropped = _dropped_positions(self, src, mask, src_key_padding_mask)
        x = src if dropped is None else src.masked_fill(dropped, 0)
        for layer in self.layers:
            x = layer(
                x,
                src_mask=mask,
                src_key_padding_mask=src_key_padding_mask,
                is_causal=bool(is_causal),
            )
        x = x if dropped is None else x.masked_fill(dropped, 0)
        return x if (norm := self.norm) is None else norm(x)


class TransformerDecoder(Module):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = _get_clones(decoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        x = tgt
        for layer in self.layers:
            x = layer(
                x,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=bool(tgt_is_causal),
                memory_is_causal=memory_is_causal,
            )
        return x if (norm := self.norm) is None else norm(x)


class Transformer(Module):
    """An encoder and a decoder (Vaswani et al., 2017), without embeddings."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()

        def stack(kind: Callable[..., Module], layer: Callable[..., Module], depth: int) -> Module:
            sizes = d_model, nhead, dim_feedforward
            options = dropout, activation, layer_norm_eps, batch_first, norm_first
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            return kind(layer(*sizes, *options, bias, device, dtype), depth, norm)

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """Return a mask that hides later positions: -inf above the diagonal, and 0 elsewhere."""
        hidden = causal_mask(sz, sz, resolve(device))
        return as_bias("Transformer", hidden, dtype or settings.current.default_dtype)
