"""DenseNet (Huang et al., 2017)."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import nnframe as nf
from nnframe import Tensor, nn
from nnframe.utils.checkpoint import checkpoint
from nnframe.vision.models.common import initialise
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named

__getattr__ = enum_named


def _preactivated(suffix: str, inputs: int, outputs: int, size: int) -> dict[str, nn.Module]:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    layers = {"norm": nn.BatchNorm2d(inputs), "relu": nn.ReLU(True), "conv": conv}
    return {name + suffix: layer for name, layer in layers.items()}


class _DenseLayer(nn.Module):
    def __init__(
        self, inputs: int, growth: int, bn_size: int, drop_rate: float, memory_efficient: bool
    ) -> None:
        super().__init__()
        width = bn_size * growth
        layers = _preactivated("1", inputs, width, 1) | _preactivated("2", width, growth, 3)
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.drop_rate, self.memory_efficient = drop_rate, memory_efficient

    def _narrowed(self, *maps: Tensor) -> Any:
        return self.conv1(self.relu1(self.norm1(nf.cat(maps, 1))))

    def forward(self, input: Tensor | Sequence[Tensor]) -> Tensor:
        maps = [input] if isinstance(input, Tensor) else input
        if self.memory_efficient and any(x.requires_grad for x in maps):
            narrow = checkpoint(self._narrowed, *maps, use_reentrant=False)
        else:
            narrow = self._narrowed(*maps)
        new = self.conv2(self.relu2(self.norm2(narrow)))
        return nn.functional.dropout(new, self.drop_rate, self.training)

    def _load_from_state_dict(self, state_dict: Any, *args: Any) -> None:
        """The published files have keys such as norm.1.weight."""
        for key in list(state_dict):
            state_dict[re.sub(r"(norm|conv)\.([12]\.\w+)$", r"\1\2", key)] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, *args)


class _DenseBlock(nn.ModuleDict):
    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for layer in self.values():
            maps.append(layer(maps))
        return nf.cat(maps, 1)


class DenseNet(nn.Module):
    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Sequence[int] = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: float = 0,
        num_classes: int = 1000,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        width, options = num_init_features, (growth_rate, bn_size, drop_rate, memory_efficient)
        parts = OrderedDict[str, nn.Module](conv0=nn.Conv2d(3, width, 7, 2, 3, bias=False))
        parts.update(norm0=nn.BatchNorm2d(width), relu0=nn.ReLU(True), pool0=nn.MaxPool2d(3, 2, 1))
        for stage, depth in enumerate(block_config, 1):
            parts[f"denseblock{stage}"] = block = _DenseBlock()
            for i in range(1, depth + 1):
                block[f"denselayer{i}"], width = _DenseLayer(width, *options), width + growth_rate
            if stage < len(block_config):
                halving = OrderedDict(_preactivated("", width, width // 2, 1), pool=nn.AvgPool2d(2))
                parts[f"transition{stage}"], width = nn.Sequential(halving), width // 2
        self.features = nn.Sequential(OrderedDict(parts, norm5=nn.BatchNorm2d(width)))
        self.classifier = nn.Linear(width, num_classes)
        initialise(self, nn.init.kaiming_normal_, linear=lambda weight: None)

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.features(x).relu().mean((2, 3)))


densenet121 = builder("densenet121", DenseNet, 32, (6, 12, 24, 16), 64)
densenet161 = builder("densenet161", DenseNet, 48, (6, 12, 36, 24), 96)
densenet169 = builder("densenet169", DenseNet, 32, (6, 12, 32, 32), 64)
densenet201 = builder("densenet201", DenseNet, 32, (6, 12, 48, 32), 64)
