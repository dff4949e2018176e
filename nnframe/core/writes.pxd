cimport cython

from nnframe.core.dispatch cimport apply, operand
from nnframe.core.modes cimport current_thread
from nnframe.core.storage cimport Storage
from nnframe.core.tensor cimport TensorBase, edge_of

@cython.locals(x=TensorBase, storage=Storage, taped=bint, i=Py_ssize_t)
cdef bint _is_plain_write(TensorBase target, tuple inputs) except -1
