"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from nnframe.core.dispatch import copy_in
from nnframe.core.runtime.backend import backend_of
from nnframe.core.spec import Ints, channels_last
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.conv import same_padding
from nnframe.nn.functional.conv_transpose import convolve_transposed, transposed_size
from nnframe.nn.modules.lazy import LazyModuleMixin, fill_lazy, make_lazy
from nnframe.nn.modules.linear import add_weight_and_bias, reset_uniformly
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import _reverse_repeat_tuple, check_dims, settings
from nnframe.ops.checks import Sizes, per_axis
from nnframe.ops.shape.pad import pad

_FUNCTIONS = {1: "conv1d", 2: "conv2d", 3: "conv3d"}


def _geometry(
    conv: _ConvNd,
    axes: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
) -> tuple[Ints, Ints, Ints | str, Ints]:
    """Check the four sizes, and return each with one entry for each axis."""
    name = type(conv).__name__
    return (
        per_axis(name, "kernel_size", kernel_size, axes),
        per_axis(name, "stride", stride, axes),
        padding if isinstance(padding, str) else per_axis(name, "padding", padding, axes, least=0),
        per_axis(name, "dilation", dilation, axes),
    )


def _pad_widths(conv: _ConvNd, sizes: Ints) -> Sequence[int]:
    """Return the layer's padding of an input of these sizes, as `pad` takes it."""
    if conv.padding == "same":
        return same_padding(sizes, conv.kernel_size, conv.stride, conv.dilation)
    return (
        [0, 0] * len(sizes) if conv.padding == "valid" else _reverse_repeat_tuple(conv.padding, 2)
    )


def _weight_shape(conv: _ConvNd) -> Ints:
    inputs, outputs, groups = conv.in_channels, conv.out_channels, conv.groups
    if groups < 1 or inputs % groups or outputs % groups:
        raise ArgumentError(
            f"{type(conv).__name__}: groups={groups} must divide in_channels={inputs} "
            f"and out_channels={outputs}."
        )
    rows, columns = (inputs, outputs) if conv.transposed else (outputs, inputs)
    return (rows, columns // groups, *conv.kernel_size)


def _store_channels_last(conv: _ConvNd) -> None:
    """Give weights on a GPU the layout that its kernels read. Their reported strides stay.

    That moves them to new memory, so a weight whose memory or strides a user chose is left alone.
    """
    for weight in conv._parameters.values():
        if weight is None or weight.ndim not in (3, 4):
            continue
        if not backend_of(weight.device).prefers_channels_last_weights:
            continue
        is_ours = not weight.is_sparse_csr and weight.is_contiguous() and not weight._storage.shared
        if is_ours and not weight._spec.is_dense(channels_last):
            weight.data = copy_in(weight.detach(), channels_last)


class _ConvNd(Module):
    """The weights and settings of a convolution. Each size has one entry for each axis."""

    weight: Tensor
    bias: Tensor | None
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints | str,
        dilation: Ints,
        transposed: bool,
        output_padding: Ints,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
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
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding: Any = padding
        self.padding_mode = padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        self._reversed_padding_repeated_twice = _pad_widths(self, kernel_size)
        biases = out_channels if bias else None
        add_weight_and_bias(self, _weight_shape(self), biases, device, dtype)
        _store_channels_last(self)
        self.reset_parameters()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Read version 1 of the pickle too, which lacks the widths of the padding."""
        super().__setstate__(state)
        if "_reversed_padding_repeated_twice" not in state:
            self._reversed_padding_repeated_twice = _pad_widths(self, self.kernel_size)

    def reset_parameters(self) -> None:
        reset_uniformly(self, fan_in=math.prod(self.weight.shape[1:]))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        _store_channels_last(self)
        return self

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        axes, padding = weight.ndim - 2, self.padding
        if self.padding_mode != "zeros":
            widths = self._reversed_padding_repeated_twice
            if padding == "same" and max(self.stride) > 1:  # then they depend on the input
                widths = _pad_widths(self, input.shape[-axes:])
            input = pad(input, widths, self.padding_mode) if any(widths) else input
            padding = 0
        conv: Callable[..., Tensor] = getattr(F, _FUNCTIONS[len(self.kernel_size)])
        return conv(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.output_padding), (1,) * len(self.output_padding)
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        parts = [
            f"{self.in_channels}, {self.out_channels}",
            settings(self, "kernel_size", "stride", **usual),
            "bias=False" if self.bias is None else "",
            settings(self, padding_mode="zeros"),
        ]
        return ", ".join(filter(None, parts))


class Conv1d(_ConvNd):
    """A convolution of signals (N, C, L)."""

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
        sizes = _geometry(self, 1, kernel_size, stride, padding, dilation)
        options = *sizes, False, (0,), groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)


class Conv2d(_ConvNd):
    """A convolution of images (N, C, H, W)."""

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
        sizes = _geometry(self, 2, kernel_size, stride, padding, dilation)
        options = *sizes, False, (0, 0), groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)


class Conv3d(_ConvNd):
    """A convolution of volumes (N, C, D, H, W)."""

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
        sizes = _geometry(self, 3, kernel_size, stride, padding, dilation)
        options = *sizes, False, (0, 0, 0), groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)


class _ConvTransposeNd(_ConvNd):
    """The gradient of a convolution by its input, as a layer: a stride enlarges the result."""

    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints | str,
        dilation: Ints,
        transposed: bool,
        output_padding: Ints,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if padding_mode != "zeros" or isinstance(padding, str):
            raise ArgumentError(
                f'{type(self).__name__}: padding must be integers and padding_mode "zeros", '
                f"not {padding!r} and {padding_mode!r}."
            )
        sizes = kernel_size, stride, padding, dilation
        options = *sizes, transposed, output_padding, groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Ints:
        """Return the output padding that gives `output_size`, or without one the layer's own."""
        if output_size is None:
            return self.output_padding
        sizes, wanted = input.shape[-num_spatial_dims:], tuple(output_size)
        wanted = wanted[-num_spatial_dims:] if len(wanted) == input.ndim else wanted
        axes = zip(sizes, kernel_size, stride, padding, dilation or [1] * num_spatial_dims)
        least = tuple(transposed_size(*axis) for axis in axes)
        most = tuple(n + step - 1 for n, step in zip(least, stride))
        fits = all(a <= n <= b for a, n, b in zip(least, wanted, most))
        if len(wanted) != len(least) or not fits:
            raise ShapeError(
                f"{type(self).__name__}: for an input of size {tuple(sizes)}, output_size must "
                f"lie between {least} and {most}, but is {tuple(output_size)}."
            )
        return tuple(n - smallest for n, smallest in zip(wanted, least))

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ArgumentError(
                f'{type(self).__name__}: padding_mode must be "zeros", not {self.padding_mode!r}.'
            )
        weight, stride, padding, dilation = self.weight, self.stride, self.padding, self.dilation
        axes = weight.ndim - 2
        extra = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, axes, dilation
        )
        options = stride, padding, extra, self.groups, dilation
        return convolve_transposed(axes, input, weight, self.bias, *options)


class ConvTranspose1d(_ConvTransposeNd):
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
        sizes = _geometry(self, 1, kernel_size, stride, padding, dilation)
        extra = per_axis(type(self).__name__, "output_padding", output_padding, 1, least=0)
        options = *sizes, True, extra, groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)


class ConvTranspose2d(_ConvTransposeNd):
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
        sizes = _geometry(self, 2, kernel_size, stride, padding, dilation)
        extra = per_axis(type(self).__name__, "output_padding", output_padding, 2, least=0)
        options = *sizes, True, extra, groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)


class ConvTranspose3d(_ConvTransposeNd):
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
        sizes = _geometry(self, 3, kernel_size, stride, padding, dilation)
        extra = per_axis(type(self).__name__, "output_padding", output_padding, 3, least=0)
        options = *sizes, True, extra, groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *options)


class _LazyConvXdMixin(LazyModuleMixin):
    """Takes the arguments of the convolution that it becomes, without `in_channels`."""

    def __init__(self: Any, out_channels: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, out_channels, *args, **kwargs)
        make_lazy(self, "weight", "bias")

    def reset_parameters(self: Any) -> None:
        if self.in_channels and not self.has_uninitialized_params():
            _ConvNd.reset_parameters(self)

    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        axes = len(self.kernel_size)
        sizes = ("L", "H, W", "D, H, W")[axes - 1]
        check_dims(self, input, (axes + 1, axes + 2), f"(N, C, {sizes}) or (C, {sizes})")
        self.in_channels = input.shape[-axes - 1]
        fill_lazy(self, weight=_weight_shape(self), bias=(self.out_channels,))
        _store_channels_last(self)


class LazyConv1d(_LazyConvXdMixin, Conv1d):
    cls_to_become = Conv1d


class LazyConv2d(_LazyConvXdMixin, Conv2d):
    cls_to_become = Conv2d


class LazyConv3d(_LazyConvXdMixin, Conv3d):
    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvXdMixin, ConvTranspose1d):
    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvXdMixin, ConvTranspose2d):
    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvXdMixin, ConvTranspose3d):
    cls_to_become = ConvTranspose3d
