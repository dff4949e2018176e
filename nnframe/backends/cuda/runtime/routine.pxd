cimport cython
from libc.stdint cimport uint64_t


@cython.final
cdef class Routine:
    cdef list steps
    cdef object lock, enter, owner
    cdef Py_ssize_t count

    cdef int run(self, const uint64_t* words, Py_ssize_t count) except -1
    cdef int run_here(self, const uint64_t* words) except -1
