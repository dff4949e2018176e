cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t


cdef struct Followed:
    PyObject* value  # an object whose dict `entries` is, a member if there are none, or NULL
    PyObject* entries
    uint64_t class_version, version


@cython.final
cdef class Watch:
    cdef Followed* followed
    cdef Py_ssize_t count, capacity
    cdef bint has_given_up

    cdef int add(self, PyObject* value, PyObject* entries) except -1
    cpdef add_object(self, value)
    cpdef add_dict(self, entries)
    cpdef add_member(self, value)
    cpdef give_up(self)
    cpdef list members(self, root)
