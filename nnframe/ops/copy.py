"""Copies that change a tensor's dtype, layout or device, or write it into another."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from nnframe.core import dtypes
from nnframe.core.caching.call_cache import cached
from nnframe.core.device import CPU, Device, DeviceLike, resolve
from nnframe.core.dispatch import allocate, copy_in, operand, transfer
from nnframe.core.dtypes import DType
from nnframe.core.layout import MemoryFormat
from nnframe.core.modes import using
from nnframe.core.primitives import ASSIGN
from nnframe.core.spec import Spec, dense_strides, row_major, same_strides
from nnframe.core.tensor import Tensor
from nnframe.core.writes import copy_into, write
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.registry import Operand, export

_CONTIGUOUS = MemoryFormat.CONTIGUOUS  # as an enum is slow to look into


def in_format(spec: Spec, memory_format: MemoryFormat | None) -> Spec:
    """Return the spec of a fresh tensor like this one, in a user's `memory_format`."""
    if memory_format in (None, MemoryFormat.PRESERVE):
        return spec.like()
    if not isinstance(memory_format, MemoryFormat):
        raise DTypeError(f"memory_format must be one of nnframe's, not {memory_format!r}.")
    if (strides := memory_format.strides(spec.shape)) is None:
        raise ShapeError(f"{memory_format.value} is no format for a tensor of {spec.ndim} dims.")
    return spec.but(strides=strides, logical_strides=strides, aligned=True)


@export(method=True)
def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    if memory_format in (None, MemoryFormat.PRESERVE):
        return copy_in(input, None)
    return copy_(allocate(in_format(input._spec, memory_format)), input)


@lru_cache(maxsize=1 << 12)
def _is_row_major(spec: Spec) -> bool:
    return same_strides(spec.shape, spec.logical_strides, dense_strides(spec.shape))


@export(only="Tensor", cached=False)
def contiguous(input: Tensor, memory_format: MemoryFormat = MemoryFormat.CONTIGUOUS) -> Tensor:
    if memory_format is _CONTIGUOUS and _is_row_major(input._spec):
        return input
    return _contiguous(input, memory_format)


@cached
def _contiguous(input: Tensor, memory_format: MemoryFormat) -> Tensor:
    if input.is_contiguous(memory_format):
        return input
    if memory_format is MemoryFormat.CONTIGUOUS:
        return copy_in(input, row_major)
    return clone(input, memory_format=memory_format)


@export(only="Tensor")
def copy_(self: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    source = operand("copy_", src)
    if source._spec.device is not self._spec.device and not source._spec.immediate:
        source = transfer(source, self.device, non_blocking and self.device is not CPU)
    return copy_into(self, source)


def assign(state: Tensor, value: Tensor) -> None:
    """Write training state: off the tape, and not at all after a bad index on the GPU."""
    with using(grad=False):
        write(state, ASSIGN, (value,), (state.dtype, None))


@export(only="Tensor")
def to(
    self: Tensor,
    *args: Any,
    device: DeviceLike | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """Convert to a device, a dtype, or those of another tensor. Return `self` if it has them."""
    if (
        len(args) == 1
        and args[0] is self._spec.dtype
        and device is None
        and not (copy or memory_format)
    ):
        return self  # the usual case inside layers
    device, dtype, flags = destination(args, device, dtype)
    non_blocking, copy = (*flags, *(non_blocking, copy)[len(flags) :])
    result = self
    if device is not None and device is not self._spec.device:
        result = transfer(result, device, non_blocking and (device is not CPU or dtype is None))
    if memory_format is not None and memory_format is not MemoryFormat.PRESERVE:
        result = contiguous(result, memory_format)
    if (dtype is not None and dtype is not self._spec.dtype) or (copy and result is self):
        result = copy_in(result, None, dtype)
    return result


def destination(
    args: tuple[Any, ...], device: DeviceLike | None, dtype: DType | None
) -> tuple[Device | None, DType | None, list[bool]]:
    """Sort the arguments of `.to` into a device, a dtype and flags."""
    flags = []
    for arg in args:
        if isinstance(arg, DType | type):
            dtype = arg  # type: ignore[assignment]
        elif isinstance(arg, bool):
            flags.append(arg)
        elif isinstance(arg, Tensor):
            device, dtype = arg.device, arg.dtype
        elif isinstance(arg, DeviceLike):
            device = arg
        elif arg is not None:
            raise DTypeError(f"to: expected an nnframe device, dtype or tensor, but got {arg!r}.")
    if len(flags) > 2:
        raise ArgumentError("to: the only flags are non_blocking and copy.")
    return None if device is None else resolve(device), dtype and dtypes.checked(dtype), flags
