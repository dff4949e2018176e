cimport cython

ctypedef unsigned long long word


@cython.final
cdef class PerThread:
    cdef object make, local, last_value
    cdef word last_thread

    cpdef get(self)


@cython.final
cdef class Lock:
    cdef object inner
    cdef word owner
    cdef Py_ssize_t depth, waiters
    cdef bint is_inner_held

    cpdef acquire(self)
    cpdef release(self)


cpdef dict attributes_of(value)
cpdef dict entries_of(mapping)
cpdef word identity(value) noexcept
cpdef Py_ssize_t index_of(list values, value) noexcept
cpdef word type_version(value) noexcept
cpdef weak_reference(value)
