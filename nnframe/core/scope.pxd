cimport cython

from nnframe.core.modes cimport ThreadState, current_thread


@cython.final
cdef class Scope:
    cdef public object kind, outer, subject
    cdef ThreadState state
