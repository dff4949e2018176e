cimport cython

from nnframe.core.caching.effect_cache cimport deferral_of, replayed
from nnframe.core.dispatch cimport execute, operand
from nnframe.core.modes cimport ThreadState, current_thread
from nnframe.core.runtime.capi cimport index_of, type_version
from nnframe.core.runtime.plan cimport Plan
from nnframe.core.tape cimport is_plain_write, is_taped_write
from nnframe.core.tensor cimport TensorBase, edge_of
from nnframe.core.caching.trie cimport Trie, TrieNode

cdef object _UNCACHEABLE, _REQUIRES_GRAD, _SAME_AS, _AUTOCAST, _DEFERRED, _TRACED, _WITH_STATES, _Tensor
cdef list observers
cdef set handlers
cdef Py_ssize_t MAX_TOKENS, MAX_OPTIONS, MAX_NESTING, MANY_STEPS


@cython.final
cdef class CachedStep:
    cdef readonly Plan plan
    cdef readonly object function
    cdef public list operands, results, last_uses
    cdef public bint grad, is_taped, is_write_taped
    cdef public Plan write

    @cython.locals(plan=Plan, result=TensorBase)
    cdef bint wrote(self, TensorBase target, list inputs, ThreadState state) except -1


@cython.final
cdef class CachedCall:
    cdef list steps, rest, returned
    cdef object form
    cdef public list guards
    cdef public CachedStep only

    cdef bint holds(self) except -1
    @cython.locals(step=CachedStep, registers=list, operands=list, grad=bint, i=Py_ssize_t)
    cdef run(self, list tensors, ThreadState state)


@cython.final
cdef class CallCache:
    cdef object __weakref__
    cdef readonly object function
    cdef readonly Trie signatures

    cpdef call(self, tuple args, dict kwargs)
    @cython.locals(hit=CachedCall, node=TrieNode, state=ThreadState, is_long=bint)
    cpdef call_with(self, function, token, Py_ssize_t patience, list tensors, tuple args, dict kwargs)
    @cython.locals(node=TrieNode)
    cdef TrieNode _node_for(self, token, tuple args, dict kwargs, list tensors, ThreadState state)


@cython.locals(x=TensorBase, i=Py_ssize_t, found=TrieNode)
cdef TrieNode _after(TrieNode node, value, list tensors, int depth)
cdef bint _is_data(parts) except -1
cdef bint _has_overrides(list tensors) except -1
cpdef _run(CachedCall hit, list tensors, ThreadState state)
cdef bint _is_watched(ThreadState state)
@cython.locals(x=TensorBase)
cdef bint _takes_immediate(first, number) except -1
