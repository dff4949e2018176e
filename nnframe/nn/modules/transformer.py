"""Stacks of transformer layers, and the whole encoder-decoder."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from nnframe.core import settings
from nnframe.core.device import resolve
from nnframe.core.mode import mode
from nnframe.core.tensor import Tensor
from nnframe.nn import init
from nnframe.nn.functional.activations import gelu, relu
from nnframe.nn.functional.attention import as_bias
from nnframe.nn.modules.activation import GELU, ReLU
from nnframe.nn.modules.container import ModuleList
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.normalization import LayerNorm
from nnframe.nn.transformer_layers import (
    Activation,
    TransformerDecoderLayer,
    TransformerEncoderLayer,
)
from nnframe.ops.attention import future


class _Stack(Module):
    """Copies of one layer, which all start from its weights, and perhaps a last norm."""

    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList([deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x

    def _normed(self, x: Tensor) -> Any:
        return x if self.norm is None else self.norm(x)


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


class TransformerEncoder(_Stack):
    """In inference, padding at the ends is zero before the last norm wherever PyTorch's is.

    `enable_nested_tensor=False` turns that off.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _can_drop_padding(encoder_layer)

    def _dropped(self, src: Tensor, mask: Tensor | None, padding: Tensor | None) -> Tensor | None:
        """Return the positions that PyTorch's nested tensors would leave out, if it used them."""
        if padding is None or mask is not None or not self.use_nested_tensor:
            return None
        first = self.layers[0]
        if first.training or src.ndim != 3 or padding.shape != src.shape[:2]:
            return None
        is_taped = mode.grad and any(x.requires_grad for x in (src, *first.parameters()))
        if is_taped or (mode.casts is not None and mode.casts.cuda is not None):
            return None
        dropped = padding != 0
        if self.mask_check:  # all of the padding must follow the sequences
            dropped = dropped & (dropped[:, 1:] | ~dropped[:, :-1]).all()
        return dropped.unsqueeze(-1)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        dropped = self._dropped(src, mask, src_key_padding_mask)
        x = src if dropped is None else src.masked_fill(dropped, 0)
        x = self._run(
            x, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )
        return self._normed(x if dropped is None else x.masked_fill(dropped, 0))


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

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
        x = self._run(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )
        return self._normed(x)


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

        def stack(kind: type[_Stack], layer: Callable[..., Module], depth: int) -> Module:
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
        """A mask that hides later positions: -inf above the diagonal, and 0 elsewhere."""
        hidden = future(sz, sz, resolve(device))
        return as_bias("Transformer", hidden, dtype or settings.current.default_dtype)
