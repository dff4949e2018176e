cimport cython

from nnframe.core.modes cimport current_thread, uncacheable
from nnframe.core.runtime.native cimport new_instance
from nnframe.core.storage cimport Storage


cdef class TensorBase:
    cdef public Storage _storage
    cdef public long long _offset, _listed_at
    cdef public TensorBase _base
    cdef public object _spec, _edge, _base_edge, _grad
    cdef public bint _is_wrapper

    @cython.final
    cdef _bind(self, Storage storage, spec, long long offset)


cdef object _Tensor

@cython.locals(base=TensorBase)
cpdef edge_of(TensorBase x)
@cython.locals(tensor=TensorBase)
cpdef TensorBase wrap(Storage storage, spec, long long offset=*, cls=*)
