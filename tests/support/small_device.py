"""A device with little memory, which stands in for a GPU. NumPy does its work."""

import contextlib
import ctypes

import numpy as np

import nnframe as nf
from nnframe.backends.common.allocator import Allocator
from nnframe.backends.common.reference import Reference
from nnframe.core import settings
from nnframe.core.primitives import TRANSFER
from nnframe.core.runtime.backend import Kernel, backends
from nnframe.ops import random
from tests.support.backends import reset_settings

NAME = "cuda:77"


class Block:
    """It is spoilt when freed, so that a stale address shows."""

    def __init__(self, pool, nbytes):
        self.pool, self.nbytes = pool, nbytes
        self.array = np.full(nbytes + 63, 0xFF, np.uint8)
        self.ptr = -(-self.array.ctypes.data // 64) * 64
        pool.in_use += nbytes
        pool.cached = max(pool.cached - nbytes, 0)

    def __del__(self):
        self.array[:] = 0xFF
        self.pool.in_use -= self.nbytes
        self.pool.cached += self.nbytes


class Pool(Allocator):
    in_use = cached = 0

    def take(self, nbytes):
        if self.in_use + nbytes > self.capacity:
            raise MemoryError
        return Block(self, nbytes)

    def used(self):
        return self.in_use

    def reserved(self):
        return self.in_use + self.cached

    def total(self):
        return 1 << 28

    def restrict(self, nbytes):
        pass

    def release(self):
        self.cached = 0

    def wait(self):
        pass


class Small(Reference):
    def __init__(self):
        self.allocator = Pool(nf.device(NAME))

    def allocate(self, nbytes):
        return self.allocator.allocate(nbytes)

    def prepare(self, call):
        if call.op is not TRANSFER:
            return super().prepare(call)
        nbytes = call.inputs[0].nbytes
        return Kernel("copy", lambda a, b: ctypes.memmove(b, a, nbytes), capturable=False)


@contextlib.contextmanager
def plugged_in():
    backends[device := nf.device(NAME)] = Small()
    try:
        yield NAME
    finally:
        del backends[device]
        random._defaults.pop(device, None)
        reset_settings(settings.current)
