cimport cython

from nnframe.core.modes cimport current_thread
from nnframe.core.node cimport Node
from nnframe.core.runtime.plan cimport Plan
from nnframe.core.storage cimport Storage
from nnframe.core.tensor cimport TensorBase, edge_of, wrap

cdef Py_ssize_t MAX_MASKED
cdef list observers


@cython.final
@cython.freelist(64)
cdef class Saved:
    cdef readonly Storage storage
    cdef readonly object spec
    cdef public long long offset, version
    cdef readonly Py_ssize_t place

    cdef _keep(self, TensorBase tensor, Py_ssize_t place)


cdef class OpNode(Node):
    cdef public object call, recompute
    cdef public list saved
    cdef readonly Plan plan

    @cython.final
    cdef _keep(self, Plan plan, list saved)
    @cython.locals(found=list, total=Py_ssize_t, i=Py_ssize_t)
    cpdef backward(self, list grads, tuple needs)
    @cython.locals(x=Saved, saved=list)
    cpdef dict restored(self)
    cpdef release(self)


@cython.locals(saved=Saved)
cpdef Saved save(TensorBase tensor, Py_ssize_t place=*)
@cython.locals(storage=Storage, tensor=TensorBase)
cpdef restore(Node node, Saved saved, edge)
@cython.locals(x=TensorBase, node=OpNode, mask=cython.longlong, edges=list, count=Py_ssize_t, i=Py_ssize_t, places=tuple, outputs=list)
cpdef record_op(Plan plan, list inputs, result)
@cython.locals(x=TensorBase, storage=Storage, i=Py_ssize_t)
cdef bint _is_unaliased(TensorBase target, list inputs) except -1
@cython.locals(x=TensorBase)
cpdef bint is_plain_write(TensorBase target, list inputs, bint taped) except -1
@cython.locals(node=Node)
cpdef bint is_taped_write(TensorBase target, list inputs) except -1
