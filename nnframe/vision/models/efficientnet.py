"""EfficientNet and EfficientNetV2 (Tan and Le, 2019 and 2021)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nnframe import Tensor, nn
from nnframe.vision.models.common import PooledClassifier, he_normal, initialise, rounded
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named
from nnframe.vision.ops import Conv2dNormActivation, Layer, SqueezeExcitation, StochasticDepth

__getattr__ = enum_named


class Stage(NamedTuple):
    ratio: int  # of the expansion
    kernel: int
    stride: int
    outputs: int
    depth: int
    is_fused: bool = False  # one full convolution stands for the expansion and the depthwise one


_B0 = (
    (1, 3, 1, 16, 1), (6, 3, 2, 24, 2), (6, 5, 2, 40, 2), (6, 3, 2, 80, 3), (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4), (6, 3, 1, 320, 1),
)  # fmt: skip


class MBConv(nn.Module):
    def __init__(self, inputs: int, stage: Stage, drop: float, norm: Layer) -> None:
        super().__init__()
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.SiLU)
        wide, outputs, window = rounded(inputs * stage.ratio), stage.outputs, stage[1:3]
        if stage.is_fused:
            self.block = nn.Sequential(conv(inputs, outputs if wide == inputs else wide, *window))
        else:
            self.block = nn.Sequential(*[conv(inputs, wide, 1)] if wide != inputs else [])
            self.block.append(conv(wide, wide, *window, groups=wide))
            self.block.append(SqueezeExcitation(wide, max(inputs // 4, 1), partial(nn.SiLU, True)))
        if wide != inputs or not stage.is_fused:
            self.block.append(conv(wide, outputs, 1, activation_layer=None))
        self.stochastic_depth, self.out_channels = StochasticDepth(drop, "row"), outputs
        self.use_res_connect = (inputs, stage.stride) == (outputs, 1)

    def forward(self, x: Tensor) -> Any:
        return self.stochastic_depth(self.block(x)) + x if self.use_res_connect else self.block(x)


def _uniform(weight: Tensor) -> None:
    nn.init.uniform_(weight, -(len(weight) ** -0.5), len(weight) ** -0.5)


class EfficientNet(PooledClassifier):
    def __init__(
        self,
        width: int,
        stages: Sequence[Stage],
        *,
        dropout: float,
        stochastic_depth_prob: float = 0.2,
        num_classes: int = 1000,
        norm_layer: Layer | None = None,
        last_channel: int | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2d
        conv = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.SiLU)
        count = sum(stage.depth for stage in stages)
        drops = (stochastic_depth_prob * i / count for i in range(count))
        self.features = nn.Sequential(conv(3, width, 3, 2))
        for stage in stages:
            self.features.append(blocks := nn.Sequential())
            for row in [stage] + [stage._replace(stride=1)] * (stage.depth - 1):
                blocks.append(MBConv(width, row, next(drops), norm))
                width = stage.outputs
        last_channel = last_channel or 4 * width
        self.features.append(conv(width, last_channel, 1))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(
            nn.Dropout(dropout, True), nn.Linear(last_channel, num_classes)
        )
        initialise(self, he_normal, _uniform)


def _v1(number: int, width: float, depth: float, dropout: float) -> Callable[..., EfficientNet]:
    stages = [Stage(r, k, s, rounded(c * width), math.ceil(n * depth)) for r, k, s, c, n in _B0]
    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.01) if number >= 5 else None
    sizes = rounded(32 * width), stages
    return builder(
        f"efficientnet_b{number}", EfficientNet, *sizes, dropout=dropout, norm_layer=norm
    )


def _v2(
    size: str, widths: Sequence[int], depths: Sequence[int], dropout: float
) -> Callable[..., EfficientNet]:
    rows = zip((1, 4, 4, 4, 6, 6, 6), (1, 2, 2, 2, 1, 2, 1), widths, depths)
    stages = [Stage(r, 3, s, c, n, is_fused=i < 3) for i, (r, s, c, n) in enumerate(rows)]
    options = {"norm_layer": partial(nn.BatchNorm2d, eps=0.001), "last_channel": 1280}
    name = f"efficientnet_v2_{size}"
    return builder(name, EfficientNet, widths[0], stages, dropout=dropout, **options)


efficientnet_b0, efficientnet_b1 = _v1(0, 1.0, 1.0, 0.2), _v1(1, 1.0, 1.1, 0.2)
efficientnet_b2, efficientnet_b3 = _v1(2, 1.1, 1.2, 0.3), _v1(3, 1.2, 1.4, 0.3)
efficientnet_b4, efficientnet_b5 = _v1(4, 1.4, 1.8, 0.4), _v1(5, 1.6, 2.2, 0.4)
efficientnet_b6, efficientnet_b7 = _v1(6, 1.8, 2.6, 0.5), _v1(7, 2.0, 3.1, 0.5)
efficientnet_v2_s = _v2("s", (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15), 0.2)
efficientnet_v2_m = _v2("m", (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5), 0.3)
efficientnet_v2_l = _v2("l", (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7), 0.4)
