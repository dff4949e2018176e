cimport cython

from nnframe.core.launch cimport address_of
from nnframe.core.native cimport allocate_storage
from nnframe.core.storage cimport Storage, new_storage, pin, pinned, register, unpin
from nnframe.core.tensor cimport TensorBase, wrap


@cython.final
cdef class _Results:
    cdef readonly list kinds, spares

    cdef add_fresh(self, list storages, list held)
    cdef add_lent(self, list storages)


@cython.final
cdef class Executable:
    cdef object __weakref__
    cdef readonly object origins, traced, program, replay, lock
    cdef readonly list captured, outputs, written, written_given
    cdef readonly _Results fresh, steady
    cdef readonly bint pins

    @cython.locals(x=TensorBase, storage=Storage, storages=list, held=list, slot=Py_ssize_t)
    cpdef list run(self, list tensors)
    @cython.locals(x=TensorBase, storage=Storage, addresses=list, slot=Py_ssize_t)
    cdef _launch(self, list tensors, list storages, list held)
    @cython.locals(storage=Storage, slot=Py_ssize_t)
    cdef _share_writes(self, list tensors, list storages)
