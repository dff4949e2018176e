cimport cython

from nnframe.core.caching.effect_cache cimport deferral_of
from nnframe.core.modes cimport ThreadState, current_thread
from nnframe.core.runtime.capi cimport attributes_of, entries_of
from nnframe.nn.modules.signature cimport forward_cached, has_hooks

cdef list observers
cdef object _Registry, UNCACHED

@cython.locals(own=dict)
cdef dict _initialised(module, wanted)
@cython.locals(entries=dict)
cpdef find_member(self, name)
@cython.locals(state=ThreadState)
cpdef run_module(self, dict own, tuple args, dict kwargs)
