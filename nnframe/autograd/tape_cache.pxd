cimport cython

from nnframe.core.modes cimport Deferral, ThreadState, current_thread
from nnframe.core.node cimport Leaf, Node, next_serial
from nnframe.core.runtime.capi cimport identity, weak_reference
from nnframe.core.runtime.native cimport Words, as_word, new_words
from nnframe.core.runtime.segment cimport Segment, open_segment, placeholder, segments_lock
from nnframe.core.storage cimport Storage
from nnframe.core.tape cimport OpNode, Saved
from nnframe.core.tensor cimport TensorBase, wrap

cdef list observers, backward_listeners


@cython.final
cdef class Listing:
    cdef Segment segment
    cdef Words key
    cdef list nodes
    cdef long long visit

    @cython.locals(seed=TensorBase, node=Node)
    cdef bint read(self, Segment segment, list roots) except -1
    @cython.locals(saved=Saved, storage=Storage)
    cdef bint _add_op(self, OpNode node) except -1
    cdef bint _add_other(self, Node node) except -1
    @cython.locals(node=Node, output=Py_ssize_t)
    cdef _add_edge(self, tuple edge)
    cdef bint _add_operand(self, Storage storage, long long offset) except -1


@cython.final
cdef class LoggedWalk:
    cdef Words key, operands
    cdef list actions, specs, blanks, numbers, gradients, named

    @cython.locals(segment=Segment)
    cdef note(self, Listing tape, list roots, tuple start)
    @cython.locals(storage=Storage, found=dict, leaf=Py_ssize_t, slot=Py_ssize_t)
    cdef dict repeat(self, Segment segment, list nodes)


@cython.locals(state=ThreadState, deferral=Deferral, tape=Listing, known=LoggedWalk, node=Node, is_plain=bint)
cpdef dict replayed_walk(walk, list roots, bint retain_graph)
@cython.locals(logged=LoggedWalk, segment=Segment)
cdef dict _noted(walk, Listing tape, list roots, dict tapes)
