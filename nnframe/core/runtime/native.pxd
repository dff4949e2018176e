cimport cython
from libc.stdint cimport uint64_t

from nnframe.core.storage cimport Storage, word


@cython.final
cdef class Entry:
    cdef readonly object function
    cdef readonly bint is_native
    cdef void* launch
    cdef void* allocate


@cython.final
cdef class Words:
    cdef uint64_t* items
    cdef uint64_t[16] first_items
    cdef Py_ssize_t count, capacity

    cpdef int add(self, word value) except -1
    cpdef launch(self, Entry kernel)


cpdef new_instance(type base, type cls)
cpdef word float_bits(double value) noexcept
cpdef Storage allocate_storage(Entry allocator, long long nbytes, spec)
cpdef word as_word(value) except? 1
cpdef Words new_words()
