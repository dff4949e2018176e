cimport cython

from nnframe.core.tape cimport is_plain_write, is_taped_write
from nnframe.core.dispatch cimport apply, operand
from nnframe.core.modes cimport current_thread
from nnframe.core.storage cimport Storage
from nnframe.core.tensor cimport TensorBase

@cython.locals(storage=Storage, base=TensorBase, operands=list, i=Py_ssize_t, grad=bint)
cdef _general_write(target, op, attrs, tuple inputs)
cpdef check_writable(op, target)
@cython.locals(k=Py_ssize_t)
cdef bint _must_copy(op, tuple inputs, i, target) except -1
@cython.locals(base=TensorBase)
cdef TensorBase _base_of(TensorBase tensor)
@cython.locals(base=TensorBase)
cpdef rebase(TensorBase target, value)
