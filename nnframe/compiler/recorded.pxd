cimport cython

from nnframe.compiler.executor cimport Executable
from nnframe.core.modes cimport current_thread
from nnframe.core.storage cimport next_search
from nnframe.core.tensor cimport TensorBase


cdef class Recorded:
    cdef object __weakref__
    cdef readonly object function, optimize
    cdef readonly dict recordings
    cdef tuple last

    @cython.locals(tensors=list, last=tuple, executable=Executable)
    cpdef replay(self, tuple args)


@cython.locals(x=TensorBase)
cdef _token(value)
@cython.locals(i=Py_ssize_t)
cdef bint _fits(tuple key, tuple args, aliases) except -1
@cython.locals(x=TensorBase, search=cython.longlong)
cdef bint _may_share_storages(list tensors) except -1
