cimport cython

from nnframe.core.modes cimport ThreadState, current_thread


@cython.final
cdef class Scope:
    cdef public object kind, outer, subject
    cdef ThreadState state


@cython.final
cdef class Phase:
    cdef ThreadState state
    cdef tuple stack
    cdef object outer
    cdef bint had_grad

    @cython.locals(state=ThreadState, scope=Scope)
    cpdef begin(self, kind, subject, bint grad)
    cpdef end(self)
