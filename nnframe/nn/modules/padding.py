"""Padding layers. Widths come in pairs, from the last dim backwards; one integer serves all."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.modules.module import Module
from nnframe.ops.checks import Sizes
from nnframe.ops.join import pad
from nnframe.ops.views import ints


class _Pad(Module):
    _spatial: int
    _mode = "constant"
    value = 0.0

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        name, count = type(self).__name__, 2 * self._spatial
        widths = ints(name, (padding,))
        if len(widths) != 1 and len(widths) % 2:
            raise ArgumentError(f"{name}: padding must be one integer or {count}, not {padding}.")
        self.padding = widths * count if len(widths) == 1 else widths

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ZeroPad1d(_Pad):
    _spatial = 1


class ZeroPad2d(_Pad):
    _spatial = 2


class ZeroPad3d(_Pad):
    _spatial = 3


class ConstantPad1d(_ConstantPad):
    _spatial = 1


class ConstantPad2d(_ConstantPad):
    _spatial = 2


class ConstantPad3d(_ConstantPad):
    _spatial = 3


class ReflectionPad1d(_Pad):
    _spatial, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    _spatial, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    _spatial, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    _spatial, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    _spatial, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    _spatial, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    _spatial, _mode = 1, "circular"


class CircularPad2d(_Pad):
    _spatial, _mode = 2, "circular"


class CircularPad3d(_Pad):
    _spatial, _mode = 3, "circular"
