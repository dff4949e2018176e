"""GPT, Llama, ViT, U-Net and MobileNetV2, written as their users write them.

`workloads.py` runs this source for PyTorch too, with the library's name replaced.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import Tensor, nn

INIT_STD = 0.02


def init_transformer(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=INIT_STD)
    if isinstance(module, nn.Linear) and module.bias is not None:
        nn.init.zeros_(module.bias)


def split_heads(x: Tensor, heads: int) -> Tensor:
    batch, steps, _ = x.shape
    return x.view(batch, steps, heads, -1).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, _, steps, _ = x.shape
    return x.transpose(1, 2).contiguous().view(batch, steps, -1)


class Block(nn.Module):
    """A pre-norm Transformer block with exact GELU."""

    def __init__(self, width: int, heads: int, causal: bool, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.causal, self.dropout = heads, causal, nn.Dropout(dropout)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (split_heads(part, self.heads) for part in self.qkv(self.norm1(x)).chunk(3, -1))
        p = self.dropout.p if self.training else 0.0
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=p, is_causal=self.causal)
        x = x + self.dropout(self.out(join_heads(y)))
        return x + self.dropout(self.mlp(self.norm2(x)))


class GPT(nn.Module):
    """A decoder with learned positions, whose head is tied to its embedding."""

    def __init__(
        self, layers: int, width: int, heads: int, words: int, steps: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(steps, width)
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)
        self.blocks = nn.Sequential(*(Block(width, heads, True, dropout) for _ in range(layers)))
        self.apply(init_transformer)

    def forward(self, tokens: Tensor) -> Tensor:
        places = nf.arange(tokens.shape[1], device=tokens.device)
        x = self.dropout(self.words(tokens) + self.positions(places))
        return F.linear(self.norm(self.blocks(x)), self.words.weight)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return nf.cat([first * cos - second * sin, second * cos + first * sin], -1).type_as(x)


class LlamaBlock(nn.Module):
    """A block with RMSNorm, RoPE, grouped-query attention and SwiGLU."""

    def __init__(self, width: int, heads: int, kv_heads: int, inner: int) -> None:
        super().__init__()
        self.heads, self.kv_heads = heads, kv_heads
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // heads * kv_heads, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        h = self.norm1(x)
        q = rope(split_heads(self.q(h), self.heads), cos, sin)
        k = rope(split_heads(self.k(h), self.kv_heads), cos, sin)
        v = split_heads(self.v(h), self.kv_heads)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(join_heads(y))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(
        self, layers: int, width: int, heads: int, kv_heads: int, inner: int, words: int, steps: int
    ) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.blocks = nn.ModuleList(
            LlamaBlock(width, heads, kv_heads, inner) for _ in range(layers)
        )
        self.norm, self.head = nn.RMSNorm(width, 1e-5), nn.Linear(width, words, bias=False)
        size = width // heads
        angles = nf.outer(nf.arange(float(steps)), 10_000 ** -(nf.arange(0, size, 2) / size))
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)
        self.apply(init_transformer)

    def forward(self, tokens: Tensor) -> Tensor:
        x, steps = self.words(tokens), tokens.shape[1]
        for block in self.blocks:
            x = block(x, self.cos[:steps], self.sin[:steps])
        return self.head(self.norm(x))


class ViT(nn.Module):
    """A vision Transformer, with patches by convolution and a class token."""

    def __init__(
        self, layers: int, width: int, heads: int, patch: int, side: int, classes: int
    ) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, stride=patch)
        self.token = nn.Parameter(nf.zeros(1, 1, width))
        self.positions = nn.Parameter(INIT_STD * nf.randn(1, (side // patch) ** 2 + 1, width))
        self.blocks = nn.Sequential(*(Block(width, heads, causal=False) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)
        self.apply(init_transformer)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = nf.cat([self.token.expand(len(x), -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


def double_conv(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for channels in inputs, outputs:
        layers += nn.Conv2d(channels, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """A U-Net with one level for each width, which gives logits for each pixel."""

    def __init__(self, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.stem, self.head = double_conv(3, widths[0]), nn.Conv2d(widths[0], classes, 1)
        self.down = nn.ModuleList(double_conv(a, b) for a, b in pairwise(widths))
        self.up = nn.ModuleList(double_conv(a + b, b) for a, b in pairwise(reversed(widths)))

    def forward(self, images: Tensor) -> Tensor:
        x, skips = self.stem(images), []
        for stage in self.down:
            skips.append(x)
            x = stage(F.max_pool2d(x, 2))
        for stage in self.up:
            x = F.interpolate(x, scale_factor=2, mode="bilinear")
            x = stage(nf.cat([skips.pop(), x], 1))
        return self.head(x)


def conv_bn_relu6(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide, self.has_shortcut = inputs * expansion, stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            *([conv_bn_relu6(inputs, wide, 1)] if expansion > 1 else []),
            conv_bn_relu6(wide, wide, 3, stride, groups=wide),
            nn.Conv2d(wide, outputs, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.has_shortcut else self.layers(x)


class MobileNetV2(nn.Module):
    """Sandler et al., 2018, without the head's dropout, so that losses can be compared."""

    STAGES = (  # expansion, channels, blocks, and the first block's stride
        (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2),
        (6, 320, 1, 1),
    )  # fmt: skip

    def __init__(self, classes: int = 1000) -> None:
        super().__init__()
        layers, inputs = [conv_bn_relu6(3, 32, 3, stride=2)], 32
        for expansion, outputs, blocks, stride in self.STAGES:
            for i in range(blocks):
                layers.append(InvertedResidual(inputs, outputs, 1 if i else stride, expansion))
                inputs = outputs
        self.features = nn.Sequential(*layers, conv_bn_relu6(inputs, 1280, 1))
        self.head = nn.Linear(1280, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(F.adaptive_avg_pool2d(self.features(images), 1).flatten(1))
