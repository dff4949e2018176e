"""PyTorch's older ways to make and convert tensors: `Tensor(2, 3)`, `LongTensor`, `.type()`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Union

import numpy as np

from nnframe.core import dtypes
from nnframe.core.device import DeviceLike
from nnframe.core.dtypes import DType
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError
from nnframe.ops.creation import zeros
from nnframe.ops.io.interop import tensor
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.views import ints


def construct(args: tuple[Any, ...], dtype: DType, device: DeviceLike | None) -> Tensor:
    """Make a tensor as `Tensor(...)` does: integers are sizes, and anything else is data."""
    if len(args) == 1 and not isinstance(args[0], int | np.integer | Size):
        return tensor(args[0], dtype=dtype, device=device)
    return zeros(*args or (0,), dtype=dtype, device=device)


@dataclass(frozen=True)
class TensorType:
    """A dtype on a type of device. It makes such tensors, and works in `isinstance`."""

    name: str
    dtype: DType
    device: str = "cpu"

    def __call__(self, *args: Any, device: DeviceLike | None = None) -> Tensor:
        return construct(args, self.dtype, self.device if device is None else device)

    def __or__(self, other: Any) -> Any:
        """Serve in annotations, as in `LongTensor | None`."""
        return Union[self, other]  # noqa: UP007

    __ror__ = __or__

    def __instancecheck__(self, x: object) -> bool:
        return isinstance(x, Tensor) and (x.dtype, x.device.type) == (self.dtype, self.device)


STEMS = dict(zip("Bool Byte Char Short Int Long Half BFloat16 Float Double".split(), dtypes.REAL))
NAMED_ONLY = {  # as in PyTorch, `type` knows these, but the package has no such attribute
    "ComplexFloat": dtypes.complex64,
    "ComplexDouble": dtypes.complex128,
    "UInt16": dtypes.uint16,
    "UInt32": dtypes.uint32,
    "UInt64": dtypes.uint64,
}
TYPES = {
    f"{prefix}{stem}Tensor": TensorType(f"{prefix}{stem}Tensor", dtype, device)
    for device, prefix in (("cpu", ""), ("cuda", "cuda."))
    for stem, dtype in (STEMS | NAMED_ONLY).items()
}


def type_(
    self: Tensor, dtype: DType | TensorType | str | None = None, non_blocking: bool = False
) -> Any:
    """Return the name of the tensor's type, or convert to a dtype or a type like `FloatTensor`."""
    if dtype is None:
        names = [name for name, kind in TYPES.items() if kind.__instancecheck__(self)]
        if not names:
            raise ArgumentError(f"type: no tensor type has {self.dtype} on {self.device}.")
        return f"{DType.package}.{names[0]}"
    if isinstance(dtype, str):
        if (name := dtype.partition(".")[2]) not in TYPES:
            raise ArgumentError(f"type: there is no tensor type {dtype!r}. Pass a dtype instead.")
        dtype = TYPES[name]
    if isinstance(dtype, TensorType):
        return self.to(None if dtype.device == self.device.type else dtype.device, dtype.dtype)
    return self.to(dtype=dtype)


def factor_first(method: Callable[..., Tensor], keyword: str, count: int) -> Callable[..., Tensor]:
    """Also take `x.add_(-lr, g)`, as older optimizers write it, before `count` operands."""

    @functools.wraps(method)
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if len(args) > count:
            return method(self, *args[1:], **{keyword: args[0]}, **kwargs)
        return method(self, *args, **kwargs)

    return call


def resize_(self: Tensor, *sizes: Any) -> Tensor:
    """Keep the first elements, in the new shape. Any more are zeros, in new memory."""
    shape = ints("resize_", sizes)
    if self.requires_grad:
        raise AutogradError("resize_: this tensor requires grad. Use view or reshape.")
    flat, size = self.flatten(), math.prod(shape)
    self.data = (flat[:size] if size <= len(flat) else pad(flat, (0, size - len(flat)))).view(shape)
    return self
