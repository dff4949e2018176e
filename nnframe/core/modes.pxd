cimport cython

from nnframe.core.runtime.capi cimport PerThread

cdef class ThreadState


cdef class Mode:
    pass


cdef class Recorder(Mode):
    pass


cdef class Deferral(Recorder):
    cdef readonly ThreadState thread
    cdef public object segment
    cdef readonly dict tapes
    cdef public bint is_paused
    cdef public Py_ssize_t max_steps

    cpdef run(self, segment, cause)


@cython.final
cdef class ThreadState:
    cdef public bint grad, observed
    cdef public tuple stack
    cdef public object scope, builder, autocast, interceptor, recorder, compiled_backward
    cdef public Deferral deferral

    cpdef set_stack(self, tuple stack)


cdef class _CurrentThread:
    pass


@cython.final
cdef class using:
    cdef ThreadState state
    cdef tuple modes, stack
    cdef object without, grad
    cdef bint had_grad, was_observed


cdef PerThread _states

cpdef ThreadState current_thread()
cpdef uncacheable()
