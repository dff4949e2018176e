"""torchvision's residual networks, with their grouped and wide variants."""

from __future__ import annotations

from nnframe.models.resnet import BasicBlock, Bottleneck
from nnframe.models.resnet import ResNet as ResNet
from nnframe.models.resnet import conv1x1 as conv1x1
from nnframe.models.resnet import conv3x3 as conv3x3
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named

__getattr__ = enum_named

_50, _101 = (ResNet, Bottleneck, (3, 4, 6, 3)), (ResNet, Bottleneck, (3, 4, 23, 3))
resnet18 = builder("resnet18", ResNet, BasicBlock, (2, 2, 2, 2))
resnet34 = builder("resnet34", ResNet, BasicBlock, (3, 4, 6, 3))
resnet50 = builder("resnet50", *_50)
resnet101 = builder("resnet101", *_101)
resnet152 = builder("resnet152", ResNet, Bottleneck, (3, 8, 36, 3))
resnext50_32x4d = builder("resnext50_32x4d", *_50, groups=32, width_per_group=4)
resnext101_32x8d = builder("resnext101_32x8d", *_101, groups=32, width_per_group=8)
resnext101_64x4d = builder("resnext101_64x4d", *_101, groups=64, width_per_group=4)
wide_resnet50_2 = builder("wide_resnet50_2", *_50, width_per_group=128)
wide_resnet101_2 = builder("wide_resnet101_2", *_101, width_per_group=128)
