"""Zero-copy exchange of GPU arrays with other libraries."""

from __future__ import annotations

from typing import Any

import cupy

from nnframe.backends.cuda.runtime import device_assert
from nnframe.backends.cuda.runtime.device import get_current_stream, on_device
from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.spec import ALIGNMENT, Spec, dense_strides, strided


def as_cupy(owner: object, address: int, spec: Spec) -> Any:
    index = spec.device.index or 0
    with on_device(index):
        stream = get_current_stream()
        if not stream.is_capturing():
            stream.synchronize()  # or what follows a bad index would leave unnoticed
            device_assert.check(index)
        return as_array(owner, address, spec)


def as_array(owner: object, address: int, spec: Spec) -> Any:
    """Wrap memory of the current device in a CuPy array, without waiting for the device."""
    if not spec.numel:
        return cupy.empty(spec.shape, spec.dtype.numpy)
    memory = cupy.cuda.UnownedMemory(address, spec.nbytes, owner, spec.device.index or 0)
    strides = tuple(stride * spec.dtype.itemsize for stride in spec.strides)
    start = cupy.cuda.MemoryPointer(memory, 0)
    return cupy.ndarray(tuple(spec.shape), spec.dtype.numpy, start, strides)


def _imported(array: Any) -> Any:
    """Import an array by DLPack or the CUDA array interface, which order it after its producer."""
    if isinstance(array, cupy.ndarray):
        return array
    if not hasattr(array, "__dlpack_device__"):
        return cupy.asarray(array)
    with on_device(array.__dlpack_device__()[1]):
        return cupy.from_dlpack(array)


def borrow(array: object) -> tuple[object, int, Spec]:
    owner = _imported(array)
    dtype, size = dtypes.by_name(owner.dtype.name), owner.itemsize
    steps = [stride for n, stride in zip(owner.shape, owner.strides) if n > 1]
    if owner.size and (owner.data.ptr % size or any(step < 0 or step % size for step in steps)):
        with owner.device:
            owner = owner.copy()
    strides = tuple(abs(stride) // size for stride in owner.strides)
    if not owner.size:
        strides = dense_strides(owner.shape)
    device, address = Device("cuda", owner.device.id), owner.data.ptr
    return (
        owner,
        address,
        strided(owner.shape, strides, strides, dtype, device, not address % ALIGNMENT),
    )
