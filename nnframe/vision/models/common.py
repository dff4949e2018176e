"""What the families share: rounding widths, initial weights, and the usual forward pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from nnframe import Tensor, nn

Init = Callable[[Tensor], object]

he_normal: Init = partial(nn.init.kaiming_normal_, mode="fan_out", nonlinearity="relu")
small_normal: Init = partial(nn.init.normal_, std=0.01)


def rounded(channels: float, multiple: int = 8) -> int:
    """Round to the nearest multiple, but never down by more than a tenth."""
    nearest = max(multiple, int(channels / multiple + 0.5) * multiple)
    return nearest + multiple * (nearest < 0.9 * channels)


def initialise(model: nn.Module, conv: Init, linear: Init | None = None) -> None:
    """Draw the weights of convolutions, and perhaps of linear layers, and zero their biases."""
    for layer in model.modules():
        draw = conv if isinstance(layer, nn.Conv2d) else isinstance(layer, nn.Linear) and linear
        if draw:
            draw(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class PooledClassifier(nn.Module):
    """A subclass has the layers `features`, `avgpool` and `classifier`."""

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))
