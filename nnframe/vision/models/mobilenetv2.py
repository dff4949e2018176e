"""MobileNetV2 (Sandler et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from nnframe import Tensor, nn
from nnframe.vision.models.common import he_normal, initialise, rounded, small_normal
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named
from nnframe.vision.ops import Conv2dNormActivation, Layer

__getattr__ = enum_named


# Each stage's expansion, width, depth and stride.
_STAGES = (
    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2),
    (6, 320, 1, 1),
)  # fmt: skip


class InvertedResidual(nn.Module):
    def __init__(
        self, inp: int, oup: int, stride: int, expand_ratio: int, norm_layer: Layer | None = None
    ) -> None:
        super().__init__()
        wide, norm = round(inp * expand_ratio), norm_layer or nn.BatchNorm2d
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.ReLU6)
        expansion = [conv(inp, wide, 1)] if expand_ratio != 1 else []
        depthwise = conv(wide, wide, 3, stride, groups=wide)
        self.conv = nn.Sequential(
            *expansion, depthwise, nn.Conv2d(wide, oup, 1, bias=False), norm(oup)
        )
        self.stride, self.out_channels = stride, oup
        self.use_res_connect = (inp, stride) == (oup, 1)

    def forward(self, x: Tensor) -> Any:
        return self.conv(x) + x if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        norm, block = norm_layer or nn.BatchNorm2d, block or InvertedResidual
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.ReLU6)
        inputs = rounded(32 * width_mult, round_nearest)
        self.features = nn.Sequential(conv(3, inputs, 3, 2))
        for ratio, width, depth, first in inverted_residual_setting or _STAGES:
            outputs = rounded(width * width_mult, round_nearest)
            for stride in [first] + [1] * (depth - 1):
                self.features.append(
                    block(inputs, outputs, stride, expand_ratio=ratio, norm_layer=norm)
                )
                inputs = outputs
        self.last_channel = rounded(1280 * max(width_mult, 1), round_nearest)
        self.features.append(conv(inputs, self.last_channel, 1))
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes)
        )
        initialise(self, he_normal, small_normal)

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.features(x).mean((2, 3)))


mobilenet_v2 = builder("mobilenet_v2", MobileNetV2)
