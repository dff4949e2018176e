"""AlexNet, in its form for one device (Krizhevsky, 2014)."""

from __future__ import annotations

from nnframe import nn
from nnframe.vision.models.common import PooledClassifier
from nnframe.vision.models.registry import builder
from nnframe.vision.models.weights import enum_named

__getattr__ = enum_named


# The arguments of each convolution, and whether a pooling follows it.
_LAYERS = (
    ((3, 64, 11, 4, 2), True),
    ((64, 192, 5, 1, 2), True),
    ((192, 384, 3, 1, 1), False),
    ((384, 256, 3, 1, 1), False),
    ((256, 256, 3, 1, 1), True),
)


class AlexNet(PooledClassifier):
    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features, self.avgpool = nn.Sequential(), nn.AdaptiveAvgPool2d((6, 6))
        for sizes, pools in _LAYERS:
            self.features.extend([nn.Conv2d(*sizes), nn.ReLU(True), *[nn.MaxPool2d(3, 2)] * pools])
        self.classifier = nn.Sequential()
        for inputs in 256 * 6 * 6, 4096:
            self.classifier.extend([nn.Dropout(dropout), nn.Linear(inputs, 4096), nn.ReLU(True)])
        self.classifier.append(nn.Linear(4096, num_classes))


alexnet = builder("alexnet", AlexNet)
