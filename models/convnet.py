"""A small convolutional classifier."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from nnframe import Tensor, nn
from nnframe.errors import ArgumentError


class ConvNet(nn.Module):
    """Stages of 5x5 convolution, ReLU and 2x2 max-pooling, and then two linear layers."""

    def __init__(
        self,
        input_shape: Sequence[int] = (1, 28, 28),
        num_classes: int = 10,
        *,
        channels: Sequence[int] = (32, 64),
        hidden_size: int = 512,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if len(input_shape) != 3 or not channels:
            raise ArgumentError(
                "ConvNet: expected an input_shape (colors, height, width) and the channels of at "
                f"least one stage, not {tuple(input_shape)} and {tuple(channels)}."
            )
        colors, height, width = input_shape
        self.features = nn.Sequential()
        for inputs, outputs in pairwise((colors, *channels)):
            self.features.extend(
                [nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
            )
            height, width = height // 2, width // 2
        self.classifier = nn.Sequential(
            nn.Flatten(),
            nn.Linear(channels[-1] * height * width, hidden_size),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden_size, num_classes),
        )

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.features(images))
        return logits
