"""Launches whose blocks wait for each other, and so must run at once: in clusters or one grid."""

from __future__ import annotations

import ctypes
import struct
from ctypes import byref

from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import (
    CooperativeLaunch,
    Function,
    declare,
    geometry,
    set_attribute,
)
from nnframe.backends.cuda.runtime.library import LibraryError
from nnframe.backends.cuda.runtime.nvrtc import THREADS

# From cuda.h.
CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2
CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4
CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14

_count_blocks = declare("cuOccupancyMaxActiveBlocksPerMultiprocessor", "ppil")
_count_clusters = declare("cuOccupancyMaxActiveClusters", "ppp")


def _with_attribute(shared_bytes: int, *attribute: int) -> CooperativeLaunch:
    packed = ctypes.create_string_buffer(struct.pack("q3I52x", *attribute))
    return CooperativeLaunch(shared_bytes, packed)


def in_one_grid(shared_bytes: int) -> CooperativeLaunch:
    return _with_attribute(shared_bytes, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1, 0, 0)


def in_clusters(shared_bytes: int, size: int) -> CooperativeLaunch:
    return _with_attribute(shared_bytes, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, size, 1, 1)


def resident_blocks(function: Function, shared_bytes: int) -> int:
    """Allow a kernel so much shared memory, and ask the driver how many blocks can run at once."""
    count = ctypes.c_int()
    function.allow_shared(shared_bytes)
    _count_blocks(byref(count), function.address, THREADS, shared_bytes)
    return count.value * sm_count()


def resident_clusters(function: Function, shared_bytes: int, size: int) -> int:
    """Do what `resident_blocks` does, for clusters of so many blocks."""
    count, how = ctypes.c_int(), in_clusters(shared_bytes, size)
    function.allow_shared(shared_bytes)
    set_attribute(function.address, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
    config = geometry(size, THREADS, shared_bytes) + struct.pack("Q", 0) + how.attributes()
    try:
        _count_clusters(byref(count), function.address, config)
    except LibraryError:  # a size of cluster that this card does not have
        return 0
    return count.value
