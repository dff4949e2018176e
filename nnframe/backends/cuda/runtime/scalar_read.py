"""Reading one element from a GPU, for `item`."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from nnframe.backends.cuda.runtime import device_assert
from nnframe.backends.cuda.runtime.device import on_device
from nnframe.backends.cuda.runtime.launch import declare
from nnframe.backends.cuda.runtime.recording import issue, record
from nnframe.backends.cuda.runtime.steps import STREAM, c_step
from nnframe.backends.cuda.runtime.transfer import Pinned
from nnframe.core.dtypes import DType

_copy = declare("cuMemcpyDtoHAsync_v2", "pplp")
_synchronize = declare("cuStreamSynchronize", "p")


class _Target(threading.local):
    """A thread's element of pinned memory, and the routine that copies to it and waits."""

    def __init__(self, index: int, dtype: DType) -> None:
        with on_device(index):
            self.memory = memory = Pinned(dtype.itemsize)

            def fetch(source: int) -> None:
                copy = c_step(_copy, memory.ptr, source, dtype.itemsize, STREAM)
                issue(copy, c_step(_synchronize, STREAM))

            self.fetch = record(fetch, 1)
        raw = (ctypes.c_char * dtype.itemsize).from_address(memory.ptr)
        self.value = np.frombuffer(memoryview(raw), dtype.numpy).item


def reader(index: int, dtype: DType) -> Callable[[int], Any]:
    target = _Target(index, dtype)

    def read(address: int) -> Any:
        target.fetch(address)
        value = target.value()
        device_assert.check_all()
        return value

    return read
