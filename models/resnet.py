"""Residual networks (He et al., 2016). `nnframe.vision.models` builds its variants from these."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from nnframe import Tensor, nn
from nnframe.errors import ArgumentError
from nnframe.ops.checks import check_counts

Layer = Callable[..., nn.Module]


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    """Numbered convolutions with their norms, whose result is added to a shortcut."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        self._add_layers(
            inplanes, planes, (stride, groups, dilation), base_width, norm_layer or nn.BatchNorm2d
        )
        self.downsample, self.stride = downsample, stride

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "relu"):  # as in the pickles of earlier releases
            self.relu = nn.ReLU(inplace=True)

    def _joined(self, x: Tensor, branch: Tensor) -> Any:
        branch += x if self.downsample is None else self.downsample(x)
        return self.relu(branch)


class BasicBlock(_Block):
    def _add_layers(
        self, inputs: int, planes: int, how: tuple[int, int, int], base: int, norm: Layer
    ) -> None:
        if (*how[1:], base) != (1, 1, 64):
            raise ArgumentError(
                "BasicBlock has no groups, dilation or other width. Use Bottleneck."
            )
        self.conv1, self.bn1 = conv3x3(inputs, planes, *how), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)

    def forward(self, x: Tensor) -> Any:
        return self._joined(x, self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


class Bottleneck(_Block):
    expansion = 4

    def _add_layers(
        self, inputs: int, planes: int, how: tuple[int, int, int], base: int, norm: Layer
    ) -> None:
        width, outputs = planes * base // 64 * how[1], planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inputs, width), norm(width)
        self.conv2, self.bn2 = conv3x3(width, width, *how), norm(width)
        self.conv3, self.bn3 = conv1x1(width, outputs), norm(outputs)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Any:
        narrow = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self._joined(x, self.bn3(self.conv3(narrow)))


class ResNet(nn.Module):
    """The network for ImageNet, with torchvision's and timm's keys.

    With `zero_init_residual`, which is timm's default, each block starts as its shortcut alone.
    Subclasses rely on `inplanes`, `_make_layer` and `_forward_impl`, as in torchvision.
    """

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        check_counts("ResNet", num_classes=num_classes)
        if len(dilates := replace_stride_with_dilation or [False] * 3) != 3:
            raise ArgumentError(f"replace_stride_with_dilation needs 3 entries, not {dilates}.")
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        for i, dilate in enumerate(dilates, 1):
            stage = self._make_layer(block, 64 << i, layers[i], stride=2, dilate=dilate)
            self.add_module(f"layer{i + 1}", stage)
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(512 * block.expansion, num_classes)
        for part in self.modules():
            if isinstance(part, nn.Conv2d):
                nn.init.kaiming_normal_(part.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(part, _Block):
                last = part.bn3 if isinstance(part, Bottleneck) else part.bn2
                if last.weight is not None:
                    nn.init.zeros_(last.weight)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        inputs, outputs, norm = self.inplanes, planes * block.expansion, self._norm_layer
        before, shortcut = self.dilation, None
        if dilate:
            self.dilation, stride = before * stride, 1
        if (inputs, stride) != (outputs, 1):
            shortcut = nn.Sequential(conv1x1(inputs, outputs, stride), norm(outputs))
        first = block(inputs, planes, stride, shortcut, self.groups, self.base_width, before, norm)
        options = {"groups": self.groups, "base_width": self.base_width, "dilation": self.dilation}
        rest = (block(outputs, planes, norm_layer=norm, **options) for _ in range(blocks - 1))
        self.inplanes = outputs
        return nn.Sequential(first, *rest)

    def _forward_impl(self, x: Tensor) -> Any:
        stem = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        features = self.layer4(self.layer3(self.layer2(self.layer1(stem))))
        return self.fc(self.avgpool(features).flatten(1))

    def forward(self, x: Tensor) -> Any:
        return self._forward_impl(x)


def _resnet(
    block: type[_Block],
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


def _stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    first = BasicBlock(inputs, outputs, stride)
    if stride > 1:
        first.downsample = nn.Sequential(conv1x1(inputs, outputs, stride), nn.BatchNorm2d(outputs))
    return nn.Sequential(first, BasicBlock(outputs, outputs), BasicBlock(outputs, outputs))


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
