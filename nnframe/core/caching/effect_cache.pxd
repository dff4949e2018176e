cimport cython

from nnframe.core.caching.effects cimport Effects, Objects
from nnframe.core.level cimport Samples, Level, LevelNode, Port, owns
from nnframe.core.modes cimport Deferral, ThreadState, current_thread
from nnframe.core.node cimport Leaf, Node, next_serial
from nnframe.core.runtime.capi cimport identity, index_of, type_version
from nnframe.core.runtime.native cimport Words, as_word, new_words
from nnframe.core.runtime.segment cimport Segment, open_segment, segments_lock
from nnframe.core.storage cimport Storage
from nnframe.core.tape cimport OpNode, Saved
from nnframe.core.tensor cimport TensorBase, edge_of

cdef long long _ALIGNMENT, _NO_LIMIT, _latest
cdef dict _effects, _sightings
cdef list observers


@cython.final
cdef class Inventory(Objects):
    cdef readonly Segment segment
    cdef readonly Words key
    cdef readonly list named
    cdef readonly Py_ssize_t depth
    cdef long long visit

    cdef begin(self, ThreadState state, Segment segment, bint is_kept)
    cdef bint add_call(self, signature, list tensors) except -1
    @cython.locals(oldest=cython.longlong, i=Py_ssize_t)
    cdef bint add_walk(self, seeds, targets, long options) except -1
    @cython.locals(base=TensorBase)
    cpdef bint add_tensor(self, TensorBase x) except -1
    cdef int _name(self, value) except -1
    cdef _number(self, TensorBase x)
    cdef Py_ssize_t _index(self, list listed, value, Py_ssize_t noted) except -1
    @cython.locals(i=Py_ssize_t)
    cdef _add_level(self, Level level)
    @cython.locals(count=Py_ssize_t, number=Py_ssize_t)
    cdef bint _add_place(self, Storage storage, spec, long long offset) except -1
    @cython.locals(samples=Samples, home=TensorBase, is_batched=bint, is_tied=bint, marks=cython.long)
    cdef bint _add_storage(self, Storage storage, long long offset) except -1
    @cython.locals(node=Node, output=Py_ssize_t, i=Py_ssize_t)
    cdef _add_edge(self, tuple edge)
    @cython.locals(node=Node, i=Py_ssize_t, runs=bint)
    cdef bint _add_nodes(self, Py_ssize_t first, long long oldest, targets) except -1
    @cython.locals(node=Node, output=Py_ssize_t, places=list)
    cdef _add_targets(self, targets)
    @cython.locals(saved=Saved)
    cdef bint _add_op(self, OpNode node) except -1
    @cython.locals(port=Port)
    cdef bint _add_other(self, Node node, bint runs) except -1
    @cython.locals(first=Py_ssize_t, i=Py_ssize_t)
    cdef bint _add_inside(self, LevelNode node) except -1
    @cython.locals(i=Py_ssize_t, node=Node)
    cdef bint _add_levels(self, Py_ssize_t first, long long oldest) except -1


@cython.locals(node=Node, oldest=cython.longlong)
cdef long long _oldest(targets) except? -2
@cython.locals(level=Level)
cpdef Deferral deferral_of(ThreadState state)
@cython.locals(inventory=Inventory)
cdef Inventory _taken(Deferral deferral, tuple subject, bint is_kept)
cdef bint _fits(Effects effects, Inventory inventory) except -1
@cython.locals(inventory=Inventory, effects=Effects)
cpdef replayed(Deferral deferral, tuple subject, run)
