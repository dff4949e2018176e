"""Device-side assertions, which include bounds checks.

A kernel cannot raise, so it sets a flag and writes a report, which the next read raises.
"""

from __future__ import annotations

import ctypes
import threading

import cupy

from nnframe.backends.cuda.runtime.device import (
    api,
    current_device,
    on_device,
    release_finished,
    synchronize,
)
from nnframe.backends.cuda.runtime.launch import KERNELS, bind, instance
from nnframe.backends.cuda.runtime.sizes import blocks_for
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import row_major
from nnframe.errors import bad_index
from nnframe.ops import check_sites
from nnframe.ops.assertion import ASSERT, Failure

_causes: list[str | Failure] = []
_lock = threading.Lock()


class _AssertFlag:
    """The current device's `AssertFlag` of common.cuh, and the report that it points to."""

    def __init__(self) -> None:
        self.host = cupy.cuda.alloc_pinned_memory(3 * 8)
        self.report = (ctypes.c_int64 * 3).from_address(self.host.ptr)
        self.device = cupy.cuda.Memory(2 * 8)
        self.clear()

    def clear(self) -> None:
        cleared = (ctypes.c_uint64 * 2)(0, self.host.ptr)
        api.memcpy(self.device.ptr, ctypes.addressof(cleared), 2 * 8, api.memcpyHostToDevice)
        synchronize()
        self.report[0] = 0


_flags: dict[int, _AssertFlag] = {}


def address() -> int:
    """Return the address of the current device's `AssertFlag`."""
    with _lock:
        if (index := current_device()) not in _flags:
            _flags[index] = _AssertFlag()
    return int(_flags[index].device.ptr)


def code(cause: str | Failure) -> int:
    """Return the nonzero number under which a kernel reports an op's bad index, or an assertion."""
    with _lock:
        if cause not in _causes:
            _causes.append(cause)
    return _causes.index(cause) + 1


def check(index: int) -> None:
    """Raise and clear a device's pending error, if any. The caller has waited for the device."""
    release_finished()
    if (flag := _flags.get(index)) is not None and flag.report[0]:
        _raise(index, flag)


def check_all() -> None:
    """Check every GPU after a read, as the values may have come from another."""
    release_finished()
    for index, flag in tuple(_flags.items()):
        if flag.report[0]:
            _raise(index, flag)


def _raise(index: int, flag: _AssertFlag) -> None:
    with on_device(index):
        synchronize()  # updates still queued on other streams must find the flag set
        op, value, size = flag.report
        flag.clear()
    cause = _causes[op - 1]
    error = bad_index(cause, value, size) if isinstance(cause, str) else cause.error()
    raise check_sites.with_lines(error, check_sites.queued)


@KERNELS.register(ASSERT, row_major)
def _assert(call: Call) -> Kernel:
    count, function = call.inputs[0].numel, instance("device_assert.cu", "assert_all")
    launch = bind(function, blocks_for(count), 2, count, address(), code(call.attrs))
    return Kernel("assert", launch)
