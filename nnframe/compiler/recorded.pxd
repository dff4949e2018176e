cimport cython

from nnframe.compiler.executor cimport Executable
from nnframe.core.modes cimport current_thread
from nnframe.core.tensor cimport TensorBase


cdef class Recorded:
    cdef object __weakref__
    cdef readonly object function
    cdef readonly dict recordings

    @cython.locals(tensors=list, parts=list, executable=Executable)
    cpdef replay(self, tuple args)
