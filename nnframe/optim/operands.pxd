cimport cython

from nnframe.core.tensor cimport TensorBase

@cython.locals(p=TensorBase, grad=TensorBase, dense=list, operands=list, found=dict)
cpdef dict operands_by_device(parameters, optimizer, tuple slots, flags)
