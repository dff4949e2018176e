from libc.stdint cimport int64_t, uint64_t


cdef class FreeList:
    cdef public int64_t below_peak
    cdef public bint caching
    cdef readonly int64_t cached
    cdef int64_t paused
    cdef dict bins
    cdef object index, default_malloc

    cdef new_block(self, int64_t nbytes, uint64_t* address)
    cdef bint is_usable(self) except -1
