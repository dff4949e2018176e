"""ConvNeXt (Liu et al., 2022)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import nnframe as nf
from nnframe import Tensor, nn
from nnframe.vision.models.common import initialise
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named
from nnframe.vision.ops import Conv2dNormActivation, Permute, StochasticDepth

__getattr__ = enum_named


class LayerNorm2d(nn.LayerNorm):
    """A layer norm over the channels of (N, C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class CNBlock(nn.Module):
    def __init__(self, dim: int, layer_scale: float, stochastic_depth_prob: float) -> None:
        super().__init__()
        mixing = nn.Conv2d(dim, dim, 7, padding=3, groups=dim), Permute([0, 2, 3, 1])
        mlp = nn.LayerNorm(dim, 1e-6), nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim)
        self.block = nn.Sequential(*mixing, *mlp, Permute([0, 3, 1, 2]))
        self.layer_scale = nn.Parameter(nf.full((dim, 1, 1), float(layer_scale)))
        self.stochastic_depth = StochasticDepth(stochastic_depth_prob, "row")

    def forward(self, input: Tensor) -> Any:
        return self.stochastic_depth(self.block(input) * self.layer_scale) + input


class ConvNeXt(nn.Module):
    def __init__(
        self,
        width: int,
        depths: Sequence[int],
        *,
        stochastic_depth_prob: float = 0.0,
        layer_scale: float = 1e-6,
        num_classes: int = 1000,
    ) -> None:
        super().__init__()
        norm, count = partial(LayerNorm2d, eps=1e-6), sum(depths)
        drops = (stochastic_depth_prob * i / (count - 1) for i in range(count))
        self.features = nn.Sequential(
            Conv2dNormActivation(3, width, 4, 4, 0, 1, norm, None, bias=True)
        )
        for stage, depth in enumerate(depths):
            if stage:
                self.features.append(nn.Sequential(norm(width), nn.Conv2d(width, 2 * width, 2, 2)))
                width *= 2
            blocks = (CNBlock(width, layer_scale, next(drops)) for _ in range(depth))
            self.features.append(nn.Sequential(*blocks))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(norm(width), nn.Flatten(1), nn.Linear(width, num_classes))
        draw = partial(nn.init.trunc_normal_, std=0.02)
        initialise(self, draw, draw)

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.avgpool(self.features(x)))


_DEEP = 3, 3, 27, 3
convnext_tiny = builder("convnext_tiny", ConvNeXt, 96, (3, 3, 9, 3), stochastic_depth_prob=0.1)
convnext_small = builder("convnext_small", ConvNeXt, 96, _DEEP, stochastic_depth_prob=0.4)
convnext_base = builder("convnext_base", ConvNeXt, 128, _DEEP, stochastic_depth_prob=0.5)
convnext_large = builder("convnext_large", ConvNeXt, 192, _DEEP, stochastic_depth_prob=0.5)
