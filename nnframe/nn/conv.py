"""Convolution layers."""

from __future__ import annotations

from typing import Any

from nnframe.core.spec import channels_last
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.linear import Affine
from nnframe.ops.checks import Sizes, per_axis
from nnframe.ops.conv import convolve, same_padding
from nnframe.ops.join import pad


class _Conv(Affine):
    _spatial: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name, axes = type(self).__name__, self._spatial
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{name}: groups={groups} must divide in_channels={in_channels} "
                f"and out_channels={out_channels}."
            )
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise ArgumentError(
                f"{name}: padding_mode is zeros, reflect, replicate or circular, "
                f"not {padding_mode!r}."
            )
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ArgumentError(
                f'{name}: padding must be integers, "same" or "valid", not {padding!r}.'
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, axes)
        self.stride = per_axis(name, "stride", stride, axes)
        self.padding = (
            padding
            if isinstance(padding, str)
            else per_axis(name, "padding", padding, axes, least=0)
        )
        self.dilation = per_axis(name, "dilation", dilation, axes)
        self.padding_mode = padding_mode
        super().__init__(
            (out_channels, in_channels // groups, *self.kernel_size), bias, device, dtype
        )

    def _arrange(self) -> None:
        if self.weight.is_cuda and not self.weight._spec.is_dense(channels_last):
            self.weight.data = self.weight.detach()._copy_in(channels_last)

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            if isinstance(padding, str):
                widths = same_padding(
                    input.shape[-self._spatial :], self.kernel_size, self.stride, self.dilation
                )
            else:
                widths = [width for width in reversed(padding) for _ in range(2)]
            input, padding = pad(input, widths, self.padding_mode), "valid"
        return convolve(
            self._spatial,
            input,
            self.weight,
            self.bias,
            self.stride,
            padding,
            self.dilation,
            self.groups,
        )

    def extra_repr(self) -> str:
        ones = (1,) * self._spatial
        usual = {
            "padding": (0,) * self._spatial,
            "dilation": ones,
            "groups": 1,
            "padding_mode": "zeros",
        }
        shown = [
            "kernel_size",
            "stride",
            *(key for key, value in usual.items() if getattr(self, key) != value),
        ]
        parts = [f"{key}={getattr(self, key)}" for key in shown] + ["bias=False"] * (
            self.bias is None
        )
        return f"{self.in_channels}, {self.out_channels}, {', '.join(parts)}"


class Conv1d(_Conv):
    """Convolution of signals (N, C, L)."""

    _spatial = 1


class Conv2d(_Conv):
    """Convolution of images (N, C, H, W)."""

    _spatial = 2
