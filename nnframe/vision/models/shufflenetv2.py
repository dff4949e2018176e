"""ShuffleNet V2 (Ma et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import nnframe as nf
from nnframe import Tensor, nn
from nnframe.errors import ArgumentError
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named
from nnframe.vision.ops import Conv2dNormActivation, Layer

__getattr__ = enum_named


def _pointwise(inputs: int, outputs: int) -> list[nn.Module]:
    return [*Conv2dNormActivation(inputs, outputs, 1)]


def _depthwise(width: int, stride: int) -> list[nn.Module]:
    return [*Conv2dNormActivation(width, width, 3, stride, groups=width, activation_layer=None)]


class InvertedResidual(nn.Module):
    """With the stride 1, half of the channels pass unchanged. Otherwise both branches see all."""

    def __init__(self, inp: int, oup: int, stride: int) -> None:
        super().__init__()
        self.stride, half = stride, oup // 2
        self.branch1 = nn.Sequential(
            *_depthwise(inp, stride) + _pointwise(inp, half) if stride > 1 else []
        )
        first = _pointwise(inp if stride > 1 else half, half)
        self.branch2 = nn.Sequential(*first, *_depthwise(half, stride), *_pointwise(half, half))

    def forward(self, x: Tensor) -> Tensor:
        left, right = (x, x) if self.stride > 1 else x.chunk(2, 1)
        return nf.channel_shuffle(nf.cat([self.branch1(left), self.branch2(right)], 1), 2)


class ShuffleNetV2(nn.Module):
    def __init__(
        self,
        stages_repeats: Sequence[int],
        stages_out_channels: Sequence[int],
        num_classes: int = 1000,
        inverted_residual: Layer = InvertedResidual,
    ) -> None:
        super().__init__()
        if (len(stages_repeats), len(stages_out_channels)) != (3, 5):
            raise ArgumentError("ShuffleNetV2: expected 3 numbers of repeats and 5 of channels.")
        widths, block = stages_out_channels, inverted_residual
        self.conv1, self.maxpool = Conv2dNormActivation(3, widths[0], 3, 2), nn.MaxPool2d(3, 2, 1)
        for i, (depth, (inputs, width)) in enumerate(zip(stages_repeats, pairwise(widths)), 2):
            rest = (block(width, width, 1) for _ in range(depth - 1))
            self.add_module(f"stage{i}", nn.Sequential(block(inputs, width, 2), *rest))
        self.conv5 = Conv2dNormActivation(widths[3], widths[4], 1)
        self.fc = nn.Linear(widths[4], num_classes)

    def forward(self, x: Tensor) -> Any:
        features = self.stage4(self.stage3(self.stage2(self.maxpool(self.conv1(x)))))
        return self.fc(self.conv5(features).mean((2, 3)))


_NET = ShuffleNetV2, (4, 8, 4)
shufflenet_v2_x0_5 = builder("shufflenet_v2_x0_5", *_NET, (24, 48, 96, 192, 1024))
shufflenet_v2_x1_0 = builder("shufflenet_v2_x1_0", *_NET, (24, 116, 232, 464, 1024))
shufflenet_v2_x1_5 = builder("shufflenet_v2_x1_5", *_NET, (24, 176, 352, 704, 1024))
shufflenet_v2_x2_0 = builder("shufflenet_v2_x2_0", *_NET, (24, 244, 488, 976, 2048))
