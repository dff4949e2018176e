"""Copies between the host and GPUs, and the pinned memory that lets them overlap other work."""

from __future__ import annotations

import ctypes
from weakref import WeakValueDictionary

import cupy

from nnframe.backends.cuda.runtime import device_assert
from nnframe.backends.cuda.runtime.device import (
    api,
    get_current_stream,
    keep_alive,
    on_device,
    record_event,
    release_finished,
)
from nnframe.backends.cuda.runtime.launch import KERNELS, Launch, declare
from nnframe.backends.cuda.runtime.library import LibraryError
from nnframe.core.primitives import TRANSFER
from nnframe.core.runtime.backend import Call, Kernel

CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11  # from cuda.h
_pointer_attribute = declare("cuPointerGetAttribute", "pil")
_pinned: WeakValueDictionary[int, Pinned] = WeakValueDictionary()


class Pinned:
    """Page-locked host memory. A copy in flight holds it, so its tensor may go at any time."""

    def __init__(self, nbytes: int) -> None:
        release_finished()
        try:
            self._block = cupy.cuda.alloc_pinned_memory(nbytes)
        except api.CUDARuntimeError as error:
            raise MemoryError(
                f"{nbytes:,} bytes of host memory cannot be pinned: {error}"
            ) from None
        self.ptr: int = self._block.ptr
        _pinned[self.ptr] = self


def _pinned_start(address: int) -> int | None:
    """Return the start of the page-locked allocation around a host address, if it is in one."""
    start = ctypes.c_uint64()
    try:
        _pointer_attribute(ctypes.byref(start), CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address)
    except LibraryError:
        return None
    return start.value


def _upload(nbytes: int, non_blocking: bool) -> Launch:
    def launch(source: int, target: int) -> None:
        stream = get_current_stream()
        api.memcpyAsync(target, source, nbytes, api.memcpyHostToDevice, stream.ptr)
        if not non_blocking:
            stream.synchronize()
        elif start := _pinned_start(source):  # pageable memory has been read by now
            if block := _pinned.get(start):
                keep_alive(block, stream)
            else:
                stream.synchronize()  # another library pinned it, and may reuse it

    return launch


def _download(nbytes: int) -> Launch:
    """Return a blocking copy to the host, as CUDA cannot fill pageable memory asynchronously."""

    def launch(source: int, target: int) -> None:
        stream = get_current_stream()
        api.memcpyAsync(target, source, nbytes, api.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()
        device_assert.check_all()

    return launch


def _between_gpus(nbytes: int, sender: int, receiver: int) -> Launch:
    """Return a copy on the receiver's stream, ordered with the sender's stream on both sides."""

    def launch(source: int, target: int) -> None:
        stream = get_current_stream()
        with on_device(sender):
            written = record_event(get_current_stream())
        stream.wait_event(written)
        api.memcpyPeerAsync(target, receiver, source, sender, nbytes, stream.ptr)
        copied = record_event(stream)
        with on_device(sender):
            get_current_stream().wait_event(copied)

    return launch


@KERNELS.register(TRANSFER)
def _transfer(call: Call) -> Kernel:
    (source,), (target,) = call.inputs, call.outputs
    sender, receiver = source.device.index, target.device.index
    if sender is None:
        launch = _upload(source.nbytes, call.attrs.non_blocking)
    elif receiver is None:
        launch = _download(source.nbytes)
    else:
        launch = _between_gpus(source.nbytes, sender, receiver)
    return Kernel(f"copy to {target.device}", launch, capturable=False)
