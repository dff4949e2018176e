"""Free lists of small blocks in front of CuPy's pool, as an allocator of core/runtime/native.h.

There is a list for each stream and size. As in the pool, a block is reused only on the stream that
it was allocated on. A subclass is an `Allocator`, whose `allocate` gets all the unusual cases.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t, uint64_t

import cupy

cdef extern from "native.h":
    const char* NF_ALLOCATE_CAPSULE

cdef enum:
    ROUNDING = 512  # bytes, as in the pool
    MAX_UNITS = 2048  # of ROUNDING bytes in a block; larger ones go back to the pool, to be merged
    CAPACITY = 64 << 20  # bytes in all the lists
    PAUSE = 4096  # allocations that pass the lists by, once memory has run short
    PER_THREAD_STREAM = 2  # cudaStreamPerThread, which is another stream in each thread

cdef object pool_alloc = cupy.cuda.alloc, current_allocator = cupy.cuda.get_allocator
cdef object current_stream = cupy.cuda.get_current_stream
cdef object current_device = cupy.cuda.runtime.getDevice


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Block:
    """Owns memory of the pool, and puts it on a free list with its last reference."""

    cdef readonly uint64_t ptr
    cdef int64_t nbytes
    cdef object memory
    cdef list bin
    cdef FreeList lists

    def __dealloc__(self):
        cdef FreeList lists = self.lists
        if lists is None:
            return
        lists.below_peak += self.nbytes
        if self.bin is not None and lists.caching and not lists.paused and lists.cached < CAPACITY:
            self.bin.append(self.memory)
            lists.cached += self.nbytes


cdef allocate(self, int64_t nbytes, uint64_t* address):
    return (<FreeList>self).new_block(nbytes, address)


cdef class FreeList:
    """`index` is the GPU's, or None if there is no other."""

    entry = PyCapsule_New(<void*>allocate, NF_ALLOCATE_CAPSULE, NULL)

    def __init__(self, index):
        self.bins, self.index = {}, index
        self.default_malloc = cupy.get_default_memory_pool().malloc

    def __call__(self, nbytes):
        cdef uint64_t address
        return self.new_block(nbytes or 1, &address)

    def flush(self):
        """Return all listed blocks to the pool."""
        cdef list blocks = []  # freeing them may let another thread run, so that comes last
        for bin in list(self.bins.values()):
            blocks += bin
            (<list>bin).clear()
        self.cached = 0

    def pause(self):
        """Flush, and for a while let each block go straight back to the pool."""
        self.paused = PAUSE
        self.flush()

    cdef bint is_usable(self) except -1:
        if self.paused:
            self.paused -= 1
            return False
        is_current = self.index is None or current_device() == self.index
        return is_current and self.caching and current_allocator() == self.default_malloc

    cdef new_block(self, int64_t nbytes, uint64_t* address):
        cdef uint64_t stream, units = (<uint64_t>nbytes + ROUNDING - 1) // ROUNDING
        cdef list bin = None
        cdef Block block
        memory = None
        if self.is_usable():
            if units <= MAX_UNITS and (stream := current_stream().ptr) != PER_THREAD_STREAM:
                key = stream * MAX_UNITS + units
                bin = self.bins.get(key)
                if bin is None:
                    bin = self.bins.setdefault(key, [])
            if bin:
                memory = bin.pop()
                self.cached -= units * ROUNDING
            else:
                if bin is not None and self.cached >= CAPACITY:  # full of sizes that are not needed
                    self.flush()
                try:
                    memory = pool_alloc(nbytes)
                except MemoryError:
                    self.pause()
        if memory is None:
            memory = self.allocate(nbytes)
            address[0] = memory.ptr
            return memory

        block = Block.__new__(Block)
        block.ptr = address[0] = memory.ptr
        block.memory, block.nbytes, block.bin, block.lists = memory, units * ROUNDING, bin, self
        self.below_peak -= block.nbytes
        if self.below_peak < 0:
            self.measure()
        return block
