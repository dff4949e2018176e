cimport cython

from nnframe.compiler.executor cimport Executable
from nnframe.core.modes cimport current_thread
from nnframe.core.tensor cimport TensorBase


cdef class Recorded:
    cdef object __weakref__
    cdef readonly object function
    cdef readonly dict recordings
    cdef tuple last

    @cython.locals(tensors=list, key=list, x=TensorBase, executable=Executable)
    cpdef replay(self, tuple args)


@cython.locals(x=TensorBase, other=TensorBase, i=Py_ssize_t, k=Py_ssize_t)
cdef bint _share_storages(list tensors) except -1
