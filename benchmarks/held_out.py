"""ConvNeXt, MLP-Mixer and BERT: families that were first run once the passes were written.

`workloads.py` runs this source for PyTorch too, with the library's name replaced.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import Tensor, nn


def feed_forward(width: int, inner: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))


class ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm, self.mlp = nn.LayerNorm(width), feed_forward(width, 4 * width)
        self.gain = nn.Parameter(nf.full((width,), 1e-2))

    def forward(self, x: Tensor) -> Tensor:
        y = self.mlp(self.norm(self.conv(x).permute(0, 2, 3, 1)))
        return x + (self.gain * y).permute(0, 3, 1, 2)


class ConvNeXt(nn.Module):
    """Liu et al., 2022."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], classes: int) -> None:
        super().__init__()
        entries = [[nn.Conv2d(3, widths[0], 4, 4), ChannelNorm(widths[0])]]
        entries += [[ChannelNorm(a), nn.Conv2d(a, b, 2, 2)] for a, b in pairwise(widths)]
        self.stages = nn.Sequential()
        for entry, width, depth in zip(entries, widths, depths):
            self.stages.extend([*entry, *(ConvNeXtBlock(width) for _ in range(depth))])
        self.norm, self.head = nn.LayerNorm(widths[-1]), nn.Linear(widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.norm(self.stages(images).mean((2, 3))))


class MixerBlock(nn.Module):
    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.norm1, self.across = nn.LayerNorm(width), feed_forward(tokens, width // 2)
        self.norm2, self.within = nn.LayerNorm(width), feed_forward(width, 4 * width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.across(self.norm1(x).transpose(1, 2)).transpose(1, 2)
        return x + self.within(self.norm2(x))


class Mixer(nn.Module):
    """Tolstikhin et al., 2021."""

    def __init__(self, layers: int, width: int, patch: int, side: int, classes: int) -> None:
        super().__init__()
        self.patches, tokens = nn.Conv2d(3, width, patch, patch), (side // patch) ** 2
        self.blocks = nn.Sequential(*(MixerBlock(tokens, width) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(self.patches(images).flatten(2).transpose(1, 2))
        return self.head(self.norm(x).mean(1))


class BertBlock(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mlp = feed_forward(width, 4 * width)
        self.heads, self.dropout = heads, nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        split = (f(x).unflatten(2, (self.heads, -1)) for f in (self.q, self.k, self.v))
        q, k, v = (part.transpose(1, 2) for part in split)
        y = F.scaled_dot_product_attention(q, k, v, mask, self.dropout.p * self.training)
        x = self.norm1(x + self.dropout(self.out(y.transpose(1, 2).flatten(2))))
        return self.norm2(x + self.dropout(self.mlp(x)))


class Bert(nn.Module):
    """A post-norm encoder with a padding mask and dropout, which predicts each token."""

    def __init__(self, layers: int, width: int, heads: int, words: int, steps: int) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(steps, width)
        self.blocks = nn.ModuleList(BertBlock(width, heads, 0.1) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm(self.words(tokens) + self.positions.weight[: tokens.shape[1]])
        for block in self.blocks:
            x = block(x, (tokens != 0)[:, None, None])
        return self.head(x)
