cimport cython

from nnframe.core.modes cimport Deferral, Recorder, current_thread
from nnframe.core.node cimport Leaf, Node, next_serial
from nnframe.core.storage cimport Pager, Storage, new_storage
from nnframe.core.tensor cimport TensorBase, edge_of, wrap

cdef set _NO_STORAGES
cdef class Level


@cython.final
cdef class Samples(Pager):
    cdef readonly Level level
    cdef public TensorBase home
    cdef public object pending

    cdef _hold(self, Level level, TensorBase home)


@cython.final
cdef class Port(Node):
    cdef readonly Level level
    cdef readonly tuple outer
    cdef readonly bint is_shared

    cdef _open(self, Level level, tuple outer, spec, bint is_shared)


cdef class Level(Recorder):
    cdef readonly Py_ssize_t size
    cdef readonly object randomness
    cdef readonly list spans
    cdef readonly set shared
    cdef public object below
    cdef public Deferral deferral

    @cython.locals(own=Samples)
    cpdef Samples samples_of(self, TensorBase x)
    @cython.locals(samples=Samples, storage=Storage)
    cpdef TensorBase sample_of(self, TensorBase batch)
    @cython.locals(sample=TensorBase)
    cpdef TensorBase enter(self, TensorBase batch)
    @cython.locals(samples=Samples, home=TensorBase)
    cpdef TensorBase batch_of(self, TensorBase x, ndim=*)
    @cython.locals(nodes=list, node=Node, visit=cython.longlong)
    cpdef tuple cut_off(self, edges)
    @cython.final
    @cython.locals(node=Node, i=Py_ssize_t)
    cdef _inside(self, edges, list nodes, long long visit)


@cython.locals(start=cython.longlong, stop=cython.longlong)
cdef bint _is_within(long long serial, list spans) except -1
@cython.locals(port=Port)
cpdef bint owns(Level level, Node node) except -1
@cython.locals(port=Port)
cdef Port _new_port(Level level, tuple outer, spec, bint is_shared)


cdef class LevelNode(Node):
    cdef readonly Level level
    cdef readonly list roots, ports, are_summed
    cdef readonly dict versions

    @cython.locals(storage=Storage)
    cpdef bint is_stale(self) except -1
    cpdef release(self)
