"""Moving a storage to memory that other processes can map.

The memory is a file without a name, so the system frees it with its last user, even a killed one.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

from nnframe.core import edits, hidden
from nnframe.core.device import CPU
from nnframe.core.modes import is_tracing, uncacheable
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.errors import DeviceError, OutOfMemoryError, TraceError

# Python's own mmap would hold a second descriptor for each storage, and descriptors are few.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

_storages = weakref.WeakValueDictionary[tuple[int, int], Storage]()  # by their files' identities


def _identity(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def _release(address: int, nbytes: int, fd: int) -> None:
    _libc.munmap(address, nbytes)
    os.close(fd)


class SharedMemory:
    """A mapping of the file `fd`, which it takes over. It is the owner of a shared storage."""

    def __init__(self, fd: int, nbytes: int) -> None:
        self.fd, self.nbytes, size = fd, nbytes, max(nbytes, 1)
        self.former: object = None  # the memory before the move, if someone may still read it
        self.ptr = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
        if self.ptr == -1:
            os.close(fd)
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _release, self.ptr, size, fd).atexit = False

    def bind(self, storage: Storage) -> Storage:
        storage.owner, storage.resident_address = self, self.ptr
        storage.shared = True
        storage.leases += 1  # which never ends, so that it stays shared when its last array dies
        storage.generation += 1
        _storages[_identity(self.fd)] = storage
        return storage

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (reduction.DupFd(self.fd), self.nbytes)


def _received(handle: Any, nbytes: int) -> Storage:
    """Return the storage on memory that has been sent. There is one for each file."""
    try:
        fd = handle.detach()
    except (OSError, EOFError) as error:
        raise OSError(
            f"a shared tensor cannot be received ({error!r}). Its sender must live until then, "
            "or else send the array from .numpy(), which is copied."
        ) from None
    if (known := _storages.get(_identity(fd))) is not None:
        os.close(fd)
        return known
    return SharedMemory(fd, nbytes).bind(Storage(None, 0, nbytes))


def _new_file(nbytes: int) -> int:
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("nnframe")
    else:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    try:  # reserving the pages makes a lack of them an error here, and not a signal later
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(fd, 0, nbytes or 1)
        else:
            os.ftruncate(fd, nbytes or 1)
    except OSError:
        os.close(fd)
        raise
    return fd


def is_shared(storage: Storage) -> bool:
    return isinstance((hidden.origin(storage).export or storage).owner, SharedMemory)


def move(storage: Storage, keep_former: bool) -> None:
    """Move a storage of the CPU, with all its views. Arrays that it has lent stay behind."""
    if is_shared(storage):
        return
    address = storage.address
    try:
        memory = SharedMemory(_new_file(storage.nbytes), storage.nbytes)
    except OSError as error:
        hint = ' Raise `ulimit -n`, or call set_sharing_strategy("file_system").'
        raise OutOfMemoryError(
            f"share_memory_: {storage.nbytes:,} bytes cannot be shared: {error.strerror}."
            + hint * (error.errno == errno.EMFILE)
        ) from None
    ctypes.memmove(memory.ptr, address, storage.nbytes)
    if keep_former or storage.shared or storage.addressed:
        memory.former = storage.owner
    storage.readonly = storage.page_locked = False
    memory.bind(storage)
    edits.note()


def share(x: Tensor, keep_former: bool = False) -> None:
    """Move a dense CPU tensor.

    One whose layout is hidden goes on in its export, with which its earlier views stay coherent.
    """
    uncacheable()
    if is_tracing():
        raise TraceError("share_memory_: a tensor has no memory under vmap, scan or an export.")
    if x._is_wrapper or x.device is not CPU:
        kind = "sparse or uninitialised" if x._is_wrapper else f"on {x.device}"
        raise DeviceError(
            f"share_memory_: this tensor is {kind}, and processes share only dense CPU tensors."
        )
    if x._storage.mirror is not None or hidden.is_hidden(x._storage.spec):
        shown = hidden.exported(x)
        if shown is None or shown._storage.mirror is not None:  # a view that PyTorch refuses
            shown = x.new_empty(x.shape).copy_(x.detach())
        x.data = shown
    move(x._storage, keep_former)
