cimport cython

from nnframe.core.modes cimport Deferral, ThreadState, current_thread
from nnframe.core.runtime.capi cimport Lock, weak_reference
from nnframe.core.runtime.native cimport Entry, Words, fill_storage, new_words
from nnframe.core.runtime.plan cimport Plan
from nnframe.core.storage cimport Pager, Storage, new_storage, register
from nnframe.core.tensor cimport TensorBase, wrap

cdef list observers
cdef Lock _lock
cdef object _unborn, _handler_of, _set_handler, _SIGINT, _raise_interrupt
cdef Py_ssize_t MAX_STEPS, _marking
cdef long long _ALIGNMENT, _IMMEDIATE

cdef bint _hold_interrupt() except -1
cdef _release_interrupt()


@cython.final
cdef class Segment:
    cdef readonly Deferral deferral
    cdef readonly Words operands
    cdef readonly list actions, specs, storages, numbers
    cdef readonly dict origins
    cdef public tuple afterwards
    cdef readonly bint is_open

    cpdef bind(self, Storage storage, long long offset)
    @cython.locals(start=Py_ssize_t, count=Py_ssize_t)
    cpdef add(self, action, list inputs, list outputs)
    @cython.locals(x=TensorBase, storage=Storage, slot=cython.longlong, offset=cython.longlong)
    cdef _add_operands(self, list tensors)
    cpdef flush(self, cause=*)
    @cython.locals(state=ThreadState, slot=Py_ssize_t, deferral=Deferral, is_held=bint, is_own=bint)
    cdef _run(self, cause)
    @cython.locals(storage=Storage)
    cpdef unmark(self)


cpdef Lock segments_lock()
@cython.locals(storage=Storage)
cpdef Storage placeholder(spec, long long nbytes)
cpdef give_memory(Storage storage, Entry allocation, Pager pager)
@cython.locals(segment=Segment)
cpdef Segment open_segment(Deferral deferral)
cpdef defer(Deferral deferral, action, list inputs, list outputs)
@cython.locals(x=TensorBase)
cdef _flush_others(Deferral deferral, list operands)
@cython.locals(x=TensorBase)
cpdef bint can_defer(Plan plan, list inputs, TensorBase into) except -1
@cython.locals(x=TensorBase)
cpdef list with_snapshots(list inputs)
@cython.locals(x=TensorBase)
cpdef bint is_any_shared(list tensors) except -1
