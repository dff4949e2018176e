"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.core.spec import Ints, channels_last
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.convolution import convolve, same_padding
from nnframe.nn.functional.transposed import convolve_transposed, transposed_size
from nnframe.nn.modules.linear import Affine
from nnframe.ops.checks import Sizes, per_axis
from nnframe.ops.join import pad


class _Conv(Affine):
    _spatial: int
    transposed = False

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
        self.output_padding = (0,) * axes
        rows, columns = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = (rows, columns // groups, *self.kernel_size)
        super().__init__(shape, out_channels, bias, device, dtype)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        for weight in self._parameters.values():
            if (
                weight is not None
                and weight.is_cuda
                and weight.ndim in (3, 4)
                and not weight._spec.is_dense(channels_last)
            ):
                weight.data = weight.detach()._copy_in(channels_last)
        return self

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
            "output_padding": (0,) * self._spatial,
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


class Conv3d(_Conv):
    """Convolution of volumes (N, C, D, H, W)."""

    _spatial = 3


class _ConvTranspose(_Conv):
    """The gradient of a convolution by its input, as a layer: a stride enlarges the result."""

    transposed = True
    padding: Ints

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        if padding_mode != "zeros" or isinstance(padding, str):
            raise ArgumentError(
                f'{name}: padding must be integers and padding_mode "zeros", '
                f"not {padding!r} and {padding_mode!r}."
            )
        sizes = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *sizes, groups, bias, "zeros", device, dtype)
        self.output_padding = per_axis(name, "output_padding", output_padding, self._spatial, 0)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> Ints:
        sizes, wanted = input.shape[-self._spatial :], tuple(output_size)[-self._spatial :]
        axes = zip(sizes, self.kernel_size, self.stride, self.padding, self.dilation)
        least = tuple(transposed_size(*axis) for axis in axes)
        most = tuple(n + stride - 1 for n, stride in zip(least, self.stride))
        if len(wanted) != len(least) or not all(
            a <= n <= b for a, n, b in zip(least, wanted, most)
        ):
            raise ShapeError(
                f"{type(self).__name__}: for an input of size {tuple(sizes)}, output_size must "
                f"lie between {least} and {most}, but is {tuple(output_size)}."
            )
        return tuple(n - smallest for n, smallest in zip(wanted, least))

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return convolve_transposed(self._spatial, input, self.weight, self.bias, *options)


class ConvTranspose1d(_ConvTranspose):
    _spatial = 1


class ConvTranspose2d(_ConvTranspose):
    _spatial = 2


class ConvTranspose3d(_ConvTranspose):
    _spatial = 3
