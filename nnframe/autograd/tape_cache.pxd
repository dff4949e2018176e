cimport cython

from nnframe.core.modes cimport ThreadState, current_thread
from nnframe.core.node cimport Leaf, Node
from nnframe.core.runtime.segment cimport Segment, open_segment, placeholder
from nnframe.core.storage cimport Storage
from nnframe.core.tape cimport OpNode
from nnframe.core.tensor cimport TensorBase, wrap

cdef list observers, backward_listeners


@cython.final
cdef class LoggedWalk:
    cdef list tokens, specs, numbers, gradients
    cdef Py_ssize_t steps

    @cython.locals(storage=Storage, found=dict)
    cdef dict repeat(self, Segment segment, list nodes)


@cython.locals(state=ThreadState, segment=Segment, known=LoggedWalk, node=Node, nodes=list)
cpdef dict replayed_walk(walk, list roots, bint retain_graph)
@cython.locals(
    key=list, numbers=dict, seed=TensorBase, node=Node, op=OpNode, storage=Storage,
    offset=cython.longlong, version=cython.longlong,
)
cdef tuple _signature(Segment segment, list roots, list nodes)
cdef _add_edge(list key, edge, list nodes, dict numbers)
cdef bint _add_operand(list key, Segment segment, Storage storage, long long offset) except -1
@cython.locals(logged=LoggedWalk)
cdef dict _noted(walk, Segment segment, list nodes, dict tapes, tuple key)
