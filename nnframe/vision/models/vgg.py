"""VGG (Simonyan and Zisserman, 2015)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe import nn
from nnframe.vision.models.common import PooledClassifier, he_normal, initialise, small_normal
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named

__getattr__ = enum_named


class VGG(PooledClassifier):
    def __init__(
        self,
        features: nn.Module,
        num_classes: int = 1000,
        init_weights: bool = True,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        self.classifier = nn.Sequential()
        for inputs in 512 * 7 * 7, 4096:
            self.classifier.extend([nn.Linear(inputs, 4096), nn.ReLU(True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        if init_weights:
            initialise(self, he_normal, small_normal)


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """Stack a convolution for each width, and a pooling for each "M"."""
    layers, inputs = nn.Sequential(), 3
    for width in cfg:
        if isinstance(width, str):
            layers.append(nn.MaxPool2d(2, 2))
            continue
        norm = [nn.BatchNorm2d(width)] if batch_norm else []
        layers.extend([nn.Conv2d(inputs, width, 3, padding=1), *norm, nn.ReLU(inplace=True)])
        inputs = width
    return layers


cfgs: dict[str, list[Any]] = {
    letter: [
        x for n, width in zip(depths, (64, 128, 256, 512, 512)) for x in (*[width] * int(n), "M")
    ]
    for letter, depths in {"A": "11222", "B": "22222", "D": "22333", "E": "22444"}.items()
}


def _vgg(letter: str, batch_norm: bool, **options: Any) -> VGG:
    return VGG(make_layers(cfgs[letter], batch_norm), **options)


vgg11, vgg11_bn = builder("vgg11", _vgg, "A", False), builder("vgg11_bn", _vgg, "A", True)
vgg13, vgg13_bn = builder("vgg13", _vgg, "B", False), builder("vgg13_bn", _vgg, "B", True)
vgg16, vgg16_bn = builder("vgg16", _vgg, "D", False), builder("vgg16_bn", _vgg, "D", True)
vgg19, vgg19_bn = builder("vgg19", _vgg, "E", False), builder("vgg19_bn", _vgg, "E", True)
