"""Layers that several image models share, with the names and keys of `torchvision.ops`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe import Tensor, nn
from nnframe.errors import ArgumentError

__all__ = [
    "Conv2dNormActivation", "Permute", "SqueezeExcitation", "StochasticDepth", "stochastic_depth",
]  # fmt: skip

Layer = Callable[..., nn.Module]  # a class of layers, or a function that makes one


class Conv2dNormActivation(nn.Sequential):
    """A convolution that keeps the size, apart from its stride, then a norm and an activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Layer | None = nn.BatchNorm2d,
        activation_layer: Layer | None = nn.ReLU,
        dilation: Any = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
    ) -> None:
        if padding is None:
            pairs = ((x, x) if isinstance(x, int) else x for x in (kernel_size, dilation))
            padding = tuple((size - 1) // 2 * step for size, step in zip(*pairs))
        geometry = kernel_size, stride, padding, dilation, groups
        has_bias = norm_layer is None if bias is None else bias
        super().__init__(nn.Conv2d(in_channels, out_channels, *geometry, has_bias))
        if norm_layer is not None:
            self.append(norm_layer(out_channels))
        if activation_layer is not None:
            self.append(activation_layer(**{} if inplace is None else {"inplace": inplace}))
        self.out_channels = out_channels


class SqueezeExcitation(nn.Module):
    """Scale each channel by a gate that sees the means of all (Hu et al., 2018)."""

    def __init__(
        self,
        input_channels: int,
        squeeze_channels: int,
        activation: Layer = nn.ReLU,
        scale_activation: Layer = nn.Sigmoid,
    ) -> None:
        super().__init__()
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc1 = nn.Conv2d(input_channels, squeeze_channels, 1)
        self.fc2 = nn.Conv2d(squeeze_channels, input_channels, 1)
        self.activation, self.scale_activation = activation(), scale_activation()

    def forward(self, input: Tensor) -> Any:
        return input * self.scale_activation(
            self.fc2(self.activation(self.fc1(self.avgpool(input))))
        )


def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """Drop each "row", or the whole "batch", with the probability `p`, and scale what is kept."""
    if not 0 <= p <= 1 or mode not in ("row", "batch"):
        raise ArgumentError(
            f'stochastic_depth: expected p from 0 to 1 and "row" or "batch", not {p} and {mode!r}.'
        )
    if not training or not p:
        return input
    ones = input.new_ones(len(input) if mode == "row" else 1, *[1] * (input.ndim - 1))
    return input * nn.functional.dropout(ones, p)


class StochasticDepth(nn.Module):
    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, mode={self.mode}"


class Permute(nn.Module):
    def __init__(self, dims: Sequence[int]) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.dims)
