from nnframe.core.modes cimport current_thread

cdef dict _initialised(module, wanted)
cpdef run_module(self, dict own, tuple args, dict kwargs)
