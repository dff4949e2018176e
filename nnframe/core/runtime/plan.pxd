cimport cython

from nnframe.core.runtime.launch cimport Launcher
from nnframe.core.runtime.native cimport Entry
from nnframe.core.storage cimport Pager
from nnframe.core.tensor cimport TensorBase
from nnframe.core.caching.trie cimport Trie, TrieNode


@cython.final
cdef class Plan:
    cdef readonly object call, device, backend, cpu_scalars, copies
    cdef readonly Entry allocation
    cdef readonly Pager pager
    cdef readonly Launcher launcher
    cdef readonly tuple outputs, sizes, float_outputs, pieces, places
    cdef readonly dict saves
    cdef readonly long long offset
    cdef readonly bint single, pins, differentiable, empty
    cdef readonly bint is_view, is_complex, is_composite, is_slow, upcast, fallback, is_users, is_urgent
    cdef readonly Py_ssize_t arity
    cdef public object profile

    cpdef Launcher prepared(self)


cdef Trie _recent

@cython.locals(node=TrieNode, x=TensorBase)
cpdef Plan find_plan(op, attrs, into, list inputs)
