"""The vision transformer (Dosovitskiy et al., 2021)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import nnframe as nf
from nnframe import Tensor, nn
from nnframe.errors import ArgumentError, ShapeError
from nnframe.vision.models.common import initialise
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named
from nnframe.vision.ops import Layer

__getattr__ = enum_named


_NORM: Layer = partial(nn.LayerNorm, eps=1e-6)


class MLPBlock(nn.Sequential):
    def __init__(self, in_dim: int, mlp_dim: int, dropout: float) -> None:
        up, down = nn.Linear(in_dim, mlp_dim), nn.Linear(mlp_dim, in_dim)
        super().__init__(up, nn.GELU(), nn.Dropout(dropout), down, nn.Dropout(dropout))
        for layer in self[0], self[3]:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.normal_(layer.bias, std=1e-6)

    def _load_from_state_dict(self, state_dict: Any, *args: Any) -> None:
        """The published files name the two layers linear_1 and linear_2."""
        for key in list(state_dict):
            new = key.replace("mlp.linear_1.", "mlp.0.").replace("mlp.linear_2.", "mlp.3.")
            state_dict[new] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, *args)


class EncoderBlock(nn.Module):
    def __init__(
        self,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.num_heads, self.ln_1 = num_heads, norm_layer(hidden_dim)
        self.self_attention = nn.MultiheadAttention(
            hidden_dim, num_heads, attention_dropout, batch_first=True
        )
        self.dropout, self.ln_2 = nn.Dropout(dropout), norm_layer(hidden_dim)
        self.mlp = MLPBlock(hidden_dim, mlp_dim, dropout)

    def forward(self, input: Tensor) -> Any:
        x = self.ln_1(input)
        x = input + self.dropout(self.self_attention(x, x, x, need_weights=False)[0])
        return x + self.mlp(self.ln_2(x))


class Encoder(nn.Module):
    def __init__(
        self,
        seq_length: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.pos_embedding = nn.Parameter(nf.empty(1, seq_length, hidden_dim).normal_(std=0.02))
        self.dropout, self.layers = nn.Dropout(dropout), nn.Sequential()
        arguments = num_heads, hidden_dim, mlp_dim, dropout, attention_dropout, norm_layer
        for i in range(num_layers):
            self.layers.add_module(f"encoder_layer_{i}", EncoderBlock(*arguments))
        self.ln = norm_layer(hidden_dim)

    def forward(self, input: Tensor) -> Any:
        return self.ln(self.layers(self.dropout(input + self.pos_embedding)))


def _lecun_normal(weight: Tensor) -> None:
    nn.init.trunc_normal_(weight, std=math.prod(weight.shape[1:]) ** -0.5)


class VisionTransformer(nn.Module):
    def __init__(
        self,
        image_size: int,
        patch_size: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        num_classes: int = 1000,
        representation_size: int | None = None,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        if image_size % patch_size:
            raise ArgumentError(f"patch_size={patch_size} must divide image_size={image_size}.")
        self.image_size, self.patch_size, self.num_classes = image_size, patch_size, num_classes
        self.hidden_dim, self.mlp_dim = hidden_dim, mlp_dim
        self.seq_length = 1 + (image_size // patch_size) ** 2
        self.conv_proj = nn.Conv2d(3, hidden_dim, patch_size, patch_size)
        self.class_token = nn.Parameter(nf.zeros(1, 1, hidden_dim))
        sizes = self.seq_length, num_layers, num_heads, hidden_dim, mlp_dim
        self.encoder = Encoder(*sizes, dropout, attention_dropout, norm_layer)
        self.heads = nn.Sequential()
        if representation_size is not None:
            self.heads.pre_logits = nn.Linear(hidden_dim, representation_size)
            self.heads.act = nn.Tanh()
        self.heads.head = nn.Linear(representation_size or hidden_dim, num_classes)
        for part in self.conv_proj, self.heads:
            initialise(part, _lecun_normal, _lecun_normal)
        nn.init.zeros_(self.heads.head.weight)

    def _process_input(self, x: Tensor) -> Any:
        """Return the embedded patches, as (N, patches, hidden_dim)."""
        if x.ndim != 4 or x.shape[2:] != (self.image_size,) * 2:
            raise ShapeError(
                f"this model takes images (N, 3, {self.image_size}, {self.image_size}), "
                f"not {tuple(x.shape)}. Resize them, or pass image_size."
            )
        return self.conv_proj(x).flatten(2).transpose(1, 2)

    def forward(self, x: Tensor) -> Any:
        tokens = nf.cat([self.class_token.expand(len(x), -1, -1), self._process_input(x)], 1)
        return self.heads(self.encoder(tokens)[:, 0])


def _vit(name: str, *sizes: int) -> Callable[..., VisionTransformer]:
    options = dict(zip(("patch_size", "num_layers", "num_heads", "hidden_dim", "mlp_dim"), sizes))
    return builder(name, VisionTransformer, image_size=224, **options)


vit_b_16 = _vit("vit_b_16", 16, 12, 12, 768, 3072)
vit_b_32 = _vit("vit_b_32", 32, 12, 12, 768, 3072)
vit_l_16 = _vit("vit_l_16", 16, 24, 16, 1024, 4096)
vit_l_32 = _vit("vit_l_32", 32, 24, 16, 1024, 4096)
vit_h_14 = _vit("vit_h_14", 14, 32, 16, 1280, 5120)
