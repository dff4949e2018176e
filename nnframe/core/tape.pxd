cimport cython

from nnframe.core.modes cimport current_thread
from nnframe.core.node cimport Node
from nnframe.core.runtime.plan cimport Plan
from nnframe.core.storage cimport Storage
from nnframe.core.tensor cimport TensorBase, edge_of, wrap

cdef Py_ssize_t MAX_MASKED
cdef list observers


cdef class OpNode(Node):
    cdef public object call, recompute
    cdef public dict saved
    cdef readonly Plan plan

    @cython.final
    cdef _keep(self, Plan plan, dict saved)
    @cython.locals(found=list, total=Py_ssize_t, i=Py_ssize_t)
    cpdef backward(self, list grads, tuple needs)
    cpdef dict restored(self)
    cpdef release(self)


cpdef tuple save(TensorBase tensor)
@cython.locals(storage=Storage, tensor=TensorBase, version=cython.longlong)
cpdef restore(Node node, tuple saved, edge)
@cython.locals(x=TensorBase, node=OpNode, mask=cython.longlong, edges=list, count=Py_ssize_t, i=Py_ssize_t, places=tuple, outputs=list)
cpdef record_op(Plan plan, list inputs, result)
