"""PyTorch's older ways to make and convert tensors: `Tensor(2, 3)`, `LongTensor`, `.type()`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Union

import numpy as np

from nnframe.config import set_default_dtype
from nnframe.core import dtypes
from nnframe.core.device import DeviceLike, set_default_device
from nnframe.core.dtypes import DType
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError, DTypeError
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


def _named(op: str, name: str) -> TensorType:
    if (kind := TYPES.get(name.partition(".")[2])) is None:
        raise ArgumentError(f"{op}: there is no tensor type {name!r}.")
    return kind


def set_default_tensor_type(t: TensorType | str) -> None:
    """Set both the default dtype and the default device."""
    kind = _named("set_default_tensor_type", t) if isinstance(t, str) else t
    if not (isinstance(kind, TensorType) and kind.dtype.is_floating_point):
        raise DTypeError(f"set_default_tensor_type: expected a type like FloatTensor, not {t!r}.")
    set_default_device(kind.device)
    set_default_dtype(kind.dtype)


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
        dtype = _named("type", dtype)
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


def factors_first(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Also take `x.addmm_(beta, alpha, a, b)` and `x.addmm_(beta, a, b)`."""

    @functools.wraps(method)
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        count = len(args) - 2 if len(args) in (3, 4) else 0
        return method(self, *args[count:], **dict(zip(("beta", "alpha"), args[:count])), **kwargs)

    return call


def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by a Python function of it."""
    if self.requires_grad:
        raise AutogradError("apply_: this tensor requires grad. Call it on x.detach().")
    results = [callable(x) for x in self.flatten().tolist()]
    return self.copy_(self.new_tensor(results).view(self.shape))


def resize_(self: Tensor, *sizes: Any) -> Tensor:
    """Keep the first elements, in the new shape. Any more are zeros, in new memory."""
    shape = ints("resize_", sizes)
    if self.requires_grad:
        raise AutogradError("resize_: this tensor requires grad. Use view or reshape.")
    flat, size = self.flatten(), math.prod(shape)
    self.data = (flat[:size] if size <= len(flat) else pad(flat, (0, size - len(flat)))).view(shape)
    return self
