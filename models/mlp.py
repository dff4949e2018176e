"""The multilayer perceptron."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from nnframe import Tensor, nn
from nnframe.errors import ArgumentError


class MLP(nn.Module):
    """Linear layers of the given widths, with ReLU between them. Inputs are flattened."""

    def __init__(self, sizes: Sequence[int] = (784, 256, 128, 10)) -> None:
        super().__init__()
        if len(sizes) < 2:
            raise ArgumentError(f"MLP: sizes needs the input's and the output's, but is {sizes}.")
        self.layers = nn.ModuleList(
            nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)
        )

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        x = x.flatten(1)
        for layer in hidden:
            x = layer(x).relu()
        logits: Tensor = last(x)
        return logits
