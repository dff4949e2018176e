"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from typing import Any

import nnframe as nf
from nnframe import Tensor, nn
from nnframe.errors import ArgumentError
from nnframe.vision.models.common import initialise, small_normal
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named

__getattr__ = enum_named


# The first convolution's width and size, and the numbers of the Fire modules that follow a pooling.
_VERSIONS = {"1_0": (96, 7, (0, 3, 7)), "1_1": (64, 3, (0, 2, 4))}


class Fire(nn.Module):
    def __init__(
        self, inplanes: int, squeeze_planes: int, expand1x1_planes: int, expand3x3_planes: int
    ) -> None:
        super().__init__()
        self.inplanes = inplanes
        self.squeeze = nn.Conv2d(inplanes, squeeze_planes, 1)
        self.squeeze_activation = nn.ReLU(True)
        for size, width in (1, expand1x1_planes), (3, expand3x3_planes):
            self.add_module(
                f"expand{size}x{size}", nn.Conv2d(squeeze_planes, width, size, 1, size // 2)
            )
            self.add_module(f"expand{size}x{size}_activation", nn.ReLU(True))

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.squeeze_activation(self.squeeze(x))
        points = self.expand1x1_activation(self.expand1x1(narrow))
        return nf.cat([points, self.expand3x3_activation(self.expand3x3(narrow))], 1)


class SqueezeNet(nn.Module):
    def __init__(self, version: str = "1_0", num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        if version not in _VERSIONS:
            raise ArgumentError(f'SqueezeNet: the version is "1_0" or "1_1", not {version!r}.')
        width, size, pooled = _VERSIONS[version]
        self.num_classes = num_classes
        self.features = nn.Sequential(nn.Conv2d(3, width, size, 2), nn.ReLU(True))
        for i in range(8):
            if i in pooled:
                self.features.append(nn.MaxPool2d(3, 2, ceil_mode=True))
            narrow = 16 * (1 + i // 2)
            self.features.append(Fire(width, narrow, 4 * narrow, 4 * narrow))
            width = 8 * narrow
        head = nn.Conv2d(width, num_classes, 1), nn.ReLU(True), nn.AdaptiveAvgPool2d((1, 1))
        self.classifier = nn.Sequential(nn.Dropout(dropout), *head)
        initialise(self.features, nn.init.kaiming_uniform_)
        initialise(self.classifier, small_normal)

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.features(x)).flatten(1)


squeezenet1_0 = builder("squeezenet1_0", SqueezeNet, "1_0")
squeezenet1_1 = builder("squeezenet1_1", SqueezeNet, "1_1")
