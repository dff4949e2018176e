cimport cython


cdef class Node:
    cdef object __weakref__
    cdef public long long serial, visit, number
    cdef public object edges, outputs, hooks, retained, origin
    cdef public tuple attrs
    cdef public bint in_place

    @cython.final
    cdef _link(self, edges, outputs)
    cpdef backward(self, list grads, tuple needs)
    cpdef release(self)


@cython.final
cdef class Leaf(Node):
    pass


cdef long long _serial

cpdef long long next_serial()
