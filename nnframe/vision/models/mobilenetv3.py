"""MobileNetV3 (Howard et al., 2019)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from nnframe import Tensor, nn
from nnframe.vision.models.common import (
    PooledClassifier,
    he_normal,
    initialise,
    rounded,
    small_normal,
)
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named
from nnframe.vision.ops import Conv2dNormActivation, Layer, SqueezeExcitation

__getattr__ = enum_named


class Block(NamedTuple):
    kernel: int
    expanded: int
    outputs: int
    stride: int
    has_gate: int  # by squeeze and excitation
    has_hardswish: int  # or else ReLU


_LARGE = (
    (3, 16, 16, 1, 0, 0), (3, 64, 24, 2, 0, 0), (3, 72, 24, 1, 0, 0), (5, 72, 40, 2, 1, 0),
    *[(5, 120, 40, 1, 1, 0)] * 2, (3, 240, 80, 2, 0, 1), (3, 200, 80, 1, 0, 1),
    *[(3, 184, 80, 1, 0, 1)] * 2, (3, 480, 112, 1, 1, 1), (3, 672, 112, 1, 1, 1),
    (5, 672, 160, 2, 1, 1), *[(5, 960, 160, 1, 1, 1)] * 2,
)  # fmt: skip
_SMALL = (
    (3, 16, 16, 2, 1, 0), (3, 72, 24, 2, 0, 0), (3, 88, 24, 1, 0, 0), (5, 96, 40, 2, 1, 1),
    *[(5, 240, 40, 1, 1, 1)] * 2, (5, 120, 48, 1, 1, 1), (5, 144, 48, 1, 1, 1),
    (5, 288, 96, 2, 1, 1), *[(5, 576, 96, 1, 1, 1)] * 2,
)  # fmt: skip


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, row: Block, norm: Layer) -> None:
        super().__init__()
        wide, activation = row.expanded, nn.Hardswish if row.has_hardswish else nn.ReLU
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=activation)
        self.block = nn.Sequential(*[conv(inputs, wide, 1)] if wide != inputs else [])
        self.block.append(conv(wide, wide, row.kernel, row.stride, groups=wide))
        if row.has_gate:
            self.block.append(SqueezeExcitation(wide, rounded(wide // 4), nn.ReLU, nn.Hardsigmoid))
        self.block.append(conv(wide, row.outputs, 1, activation_layer=None))
        self.out_channels = row.outputs
        self.use_res_connect = (inputs, row.stride) == (row.outputs, 1)

    def forward(self, x: Tensor) -> Any:
        return self.block(x) + x if self.use_res_connect else self.block(x)


class MobileNetV3(PooledClassifier):
    def __init__(
        self,
        blocks: Sequence[Sequence[int]],
        last_channel: int,
        *,
        num_classes: int = 1000,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
        width_mult: float = 1.0,
    ) -> None:
        super().__init__()
        norm = norm_layer or partial(nn.BatchNorm2d, eps=0.001, momentum=0.01)
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.Hardswish)
        width, hidden = rounded(16 * width_mult), rounded(last_channel * width_mult)
        self.features = nn.Sequential(conv(3, width, 3, 2))
        for kernel, expanded, outputs, *rest in blocks:
            row = Block(
                kernel, rounded(expanded * width_mult), rounded(outputs * width_mult), *rest
            )
            self.features.append(InvertedResidual(width, row, norm))
            width = row.outputs
        self.features.append(conv(width, 6 * width, 1))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        neck = nn.Linear(6 * width, hidden), nn.Hardswish(True), nn.Dropout(dropout, True)
        self.classifier = nn.Sequential(*neck, nn.Linear(hidden, num_classes))
        initialise(self, he_normal, small_normal)


mobilenet_v3_large = builder("mobilenet_v3_large", MobileNetV3, _LARGE, 1280)
mobilenet_v3_small = builder("mobilenet_v3_small", MobileNetV3, _SMALL, 1024)
