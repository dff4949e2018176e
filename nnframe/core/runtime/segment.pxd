cimport cython

from nnframe.core.modes cimport ThreadState, current_thread
from nnframe.core.runtime.native cimport Entry, allocate_storage
from nnframe.core.runtime.plan cimport Plan
from nnframe.core.storage cimport Pager, Storage, new_storage, register
from nnframe.core.tensor cimport TensorBase, wrap

cdef list observers, _slot_numbers
cdef object _acquire, _release, _weakly, _unborn
cdef Py_ssize_t MAX_STEPS
cdef long long _ALIGNMENT


@cython.final
cdef class Segment:
    cdef readonly object deferral
    cdef readonly list tokens, specs, storages, numbers
    cdef readonly dict origins
    cdef readonly set afterwards
    cdef public Py_ssize_t steps
    cdef readonly bint is_open

    @cython.locals(slot=Py_ssize_t)
    cpdef bind(self, Storage storage, long long offset)
    @cython.locals(x=TensorBase, storage=Storage, tokens=list, start=Py_ssize_t, count=Py_ssize_t)
    cpdef add(self, action, list operands)
    @cython.locals(state=ThreadState, slot=Py_ssize_t)
    cpdef flush(self, cause=*)
    @cython.locals(storage=Storage)
    cpdef unmark(self)


@cython.locals(storage=Storage)
cpdef Storage placeholder(spec, long long nbytes)
@cython.locals(block=Storage)
cpdef give_memory(Storage storage, Entry allocation, Pager pager)
@cython.locals(x=TensorBase, segment=Segment)
cpdef Segment open_segment(deferral, list operands)
cpdef defer(deferral, action, list operands)
@cython.locals(x=TensorBase)
cpdef bint can_defer(Plan plan, list inputs, TensorBase into) except -1
@cython.locals(x=TensorBase, operands=list)
cpdef list with_snapshots(list inputs)
@cython.locals(x=TensorBase)
cpdef bint is_any_shared(tensors) except -1
