"""Padding layers. Widths come in pairs, from the last dim backwards; one integer serves all."""

from __future__ import annotations

from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.utils import check_dims, settings
from nnframe.ops.checks import Sizes
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.views import ints


def _widths(layer: Module, padding: Sizes, axes: int) -> Ints:
    name, count = type(layer).__name__, 2 * axes
    widths = ints(name, (padding,))
    if len(widths) != 1 and len(widths) % 2:
        raise ArgumentError(f"{name}: padding must be one integer or {count}, not {padding}.")
    return widths * count if len(widths) == 1 else widths


class _ConstantPadNd(Module):
    value = 0.0

    def __init__(self, value: float) -> None:
        super().__init__()
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class ConstantPad1d(_ConstantPadNd):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(value)
        self.padding = _widths(self, padding, 1)


class ConstantPad2d(_ConstantPadNd):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(value)
        self.padding = _widths(self, padding, 2)


class ConstantPad3d(_ConstantPadNd):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(value)
        self.padding = _widths(self, padding, 3)


class ZeroPad1d(ConstantPad1d):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad2d(ConstantPad2d):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad3d(ConstantPad3d):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ReflectionPadNd(Module):
    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, "reflect")

    def extra_repr(self) -> str:
        return str(self.padding)


class ReflectionPad1d(_ReflectionPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 1)


class ReflectionPad2d(_ReflectionPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 2)


class ReflectionPad3d(_ReflectionPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 3)


class _ReplicationPadNd(Module):
    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, "replicate")

    def extra_repr(self) -> str:
        return str(self.padding)


class ReplicationPad1d(_ReplicationPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 1)


class ReplicationPad2d(_ReplicationPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 2)


class ReplicationPad3d(_ReplicationPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 3)


class _CircularPadNd(Module):
    def _check_input_dim(self, input: Tensor) -> None:
        raise NotImplementedError

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        return pad(input, self.padding, "circular")

    def extra_repr(self) -> str:
        return str(self.padding)


class CircularPad1d(_CircularPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 1)

    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (2, 3), "(C, L) or (N, C, L)")


class CircularPad2d(_CircularPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 2)

    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (3, 4), "(C, H, W) or (N, C, H, W)")


class CircularPad3d(_CircularPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _widths(self, padding, 3)

    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (4, 5), "(C, D, H, W) or (N, C, D, H, W)")
