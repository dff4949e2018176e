cimport cython

from nnframe.core.runtime.launch cimport address_of
from nnframe.core.modes cimport Deferral, current_thread
from nnframe.core.runtime.native cimport allocate_storage
from nnframe.core.runtime.segment cimport defer, is_any_shared, placeholder
from nnframe.core.storage cimport Storage, pin, pinned, register, unpin
from nnframe.core.tensor cimport TensorBase, wrap


@cython.final
cdef class Executable:
    cdef readonly object traced, optimize, replay, slots
    cdef public object profile
    cdef readonly list captured, made, outputs, written
    cdef readonly Py_ssize_t arity
    cdef readonly bint pins

    @cython.locals(x=TensorBase, operands=list, slot=Py_ssize_t, offset=cython.longlong, deferral=Deferral)
    cpdef list run(self, list tensors)
    @cython.locals(x=TensorBase, storage=Storage, held=list)
    cdef _allocate_and_launch(self, list operands)
    @cython.locals(x=TensorBase)
    cpdef launch(self, list operands, origin)
