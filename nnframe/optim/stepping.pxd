cimport cython

from nnframe.core.runtime.capi cimport entries_of
from nnframe.core.scope cimport Phase
from nnframe.core.tensor cimport TensorBase

@cython.locals(phase=Phase, updates=list)
cpdef step_groups(optimizer, skipped)
@cython.locals(p=TensorBase, grad=TensorBase, dense=list, operands=list, by_device=dict, slots=tuple, state=dict)
cdef _add_updates(list updates, parameters, optimizer, options)
