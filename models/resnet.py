"""Residual networks (He et al., 2016)."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from nnframe import Tensor, nn
from nnframe.ops.checks import check_counts


def _projection(inputs: int, outputs: int, stride: int) -> nn.Sequential | None:
    if stride == 1 and inputs == outputs:
        return None
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    """Two 3x3 convolutions, added to the input or to its projection."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += x if self.downsample is None else self.downsample(x)
        return y.relu_()


class Bottleneck(nn.Module):
    """A 3x3 convolution on a quarter of the channels, between two 1x1 convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        width = outputs // 4
        self.conv1 = nn.Conv2d(inputs, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, outputs, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.bn1(self.conv1(x)).relu_()
        y: Tensor = self.bn3(self.conv3(self.bn2(self.conv2(narrow)).relu_()))
        y += x if self.downsample is None else self.downsample(x)
        return y.relu_()


Block = type[BasicBlock | Bottleneck]


def _stage(
    inputs: int, outputs: int, stride: int, depth: int = 3, block: Block = BasicBlock
) -> nn.Sequential:
    first = block(inputs, outputs, stride)
    return nn.Sequential(first, *(block(outputs, outputs) for _ in range(depth - 1)))


class ResNet(nn.Module):
    """The network for ImageNet, with torchvision's and timm's keys.

    With `zero_init_residual`, which is timm's default, each block starts as its shortcut alone.
    """

    def __init__(
        self,
        block: Block,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
    ) -> None:
        super().__init__()
        check_counts("ResNet", num_classes=num_classes)
        width = 256 if block is Bottleneck else 64
        self.conv1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, padding=1)
        self.layer1 = _stage(64, width, 1, layers[0], block)
        self.layer2 = _stage(width, 2 * width, 2, layers[1], block)
        self.layer3 = _stage(2 * width, 4 * width, 2, layers[2], block)
        self.layer4 = _stage(4 * width, 8 * width, 2, layers[3], block)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(8 * width, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, block):
                last: Any = module.bn3 if block is Bottleneck else module.bn2
                nn.init.zeros_(last.weight)

    def forward(self, images: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(images))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.fc(self.avgpool(x).flatten(1))
        return logits


def _resnet(
    block: Block,
    layers: Sequence[int],
    num_classes: int,
    zero_init_residual: bool = False,
    weights: object = None,
    pretrained: bool = False,
) -> ResNet:
    if weights or pretrained:
        raise NotImplementedError(
            "resnet: nnframe does not support the arguments `weights` and `pretrained`. "
            'Use nnframe.models.from_pretrained("timm/resnet18.a1_in1k"), or a name like it.'
        )
    return ResNet(block, layers, num_classes, zero_init_residual)


def resnet18(num_classes: int = 1000, **options: Any) -> ResNet:
    return _resnet(BasicBlock, (2, 2, 2, 2), num_classes, **options)


def resnet34(num_classes: int = 1000, **options: Any) -> ResNet:
    return _resnet(BasicBlock, (3, 4, 6, 3), num_classes, **options)


def resnet50(num_classes: int = 1000, **options: Any) -> ResNet:
    return _resnet(Bottleneck, (3, 4, 6, 3), num_classes, **options)


def resnet20(num_classes: int = 10) -> nn.Module:
    """Build ResNet-20, for small images such as CIFAR's: stages of 16, 32 and 64 channels."""
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(3, 16, 3, padding=1, bias=False),
            bn1=nn.BatchNorm2d(16),
            relu=nn.ReLU(inplace=True),
            layer1=_stage(16, 16, 1),
            layer2=_stage(16, 32, 2),
            layer3=_stage(32, 64, 2),
            avgpool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            fc=nn.Linear(64, num_classes),
        )
    )
