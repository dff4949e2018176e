cimport cython

from nnframe.core.node cimport Node
from nnframe.core.tape cimport OpNode


@cython.final
cdef class _Frontier:
    cdef object priorities
    cdef list queue
    cdef dict sums
    cdef set private

    @cython.locals(node=Node, sums=list, i=Py_ssize_t)
    cdef send(self, edge, grad, bint private=*)
    @cython.locals(node=Node, grads=list)
    cdef tuple pop(self, beyond)


@cython.locals(node=Node, grads=list, needs=tuple, frontier=_Frontier)
cpdef dict walk(seeds, targets, bint retain_graph, bint create_graph, beyond=*, hooks=*)
