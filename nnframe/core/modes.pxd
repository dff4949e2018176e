cimport cython


@cython.final
cdef class ThreadState:
    cdef public bint grad, observed
    cdef public tuple stack
    cdef public object scope, builder, autocast, interceptor, recorder, deferral, compiled_backward

    cpdef set_stack(self, tuple stack)


cdef class _CurrentThread:
    pass


@cython.final
cdef class using:
    cdef ThreadState state
    cdef tuple modes, stack
    cdef object without, grad
    cdef bint had_grad, was_observed


cdef object _local

cpdef ThreadState current_thread()
cpdef uncacheable()
