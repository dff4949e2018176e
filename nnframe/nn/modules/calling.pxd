from nnframe.core.modes cimport current_thread

cdef dict _initialised(module, wanted)
