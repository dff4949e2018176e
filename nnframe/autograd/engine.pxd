cimport cython

from nnframe.autograd.tape_cache cimport replayed_walk
from nnframe.core.caching.effect_cache cimport deferral_of, replayed
from nnframe.core.modes cimport ThreadState, current_thread, using
from nnframe.core.node cimport Leaf, Node
from nnframe.core.scope cimport Phase, Scope
from nnframe.core.storage cimport Storage
from nnframe.core.tape cimport OpNode
from nnframe.core.tensor cimport TensorBase, wrap
from nnframe.core.caching.trie cimport Trie, TrieNode

cdef Trie _layouts
cdef object _Tensor
cdef list backward_listeners


@cython.final
cdef class _Frontier:
    cdef object priorities
    cdef list queue
    cdef dict sums
    cdef set private

    @cython.locals(node=Node, sums=list, i=Py_ssize_t)
    cdef send(self, edge, grad, bint private=*)
    @cython.locals(node=Node, grads=list)
    cdef tuple pop(self, beyond)


@cython.locals(node=Node, grads=list, needs=tuple, frontier=_Frontier, is_recorded=bint, is_kept=bint)
cpdef dict _walk(seeds, targets, bint retain_graph, bint create_graph, beyond, hooks)
cpdef dict walk(seeds, targets, bint retain_graph, bint create_graph, beyond=*, hooks=*)
@cython.locals(node=Node, edges=list, seen=set)
cpdef bint reaches_others(list results, list own, long long began) except -1
cdef _fence()
cdef list _listed(tensors)
cdef _edge(op, role, tensor)
@cython.locals(outputs=list, roots=list, i=Py_ssize_t)
cdef list _roots(op, tensors, gradients)
@cython.locals(node=TrieNode)
cdef tuple _own_layout(spec, given)
@cython.locals(storage=Storage, layout=tuple)
cdef _deposit(TensorBase tensor, TensorBase grad, bint create_graph, bint is_leaf)
@cython.locals(node=Node, tensor=TensorBase, hooked=list)
cdef _deposit_all(dict found, dict wanted, bint create_graph)
@cython.locals(tensor=TensorBase)
cpdef clear_gradients(tensors, bint set_to_none)
@cython.locals(state=ThreadState)
cdef _as_compiled(run, tuple arguments)
@cython.locals(phase=Phase, found=dict)
cpdef _accumulate(tensors, gradients, dict wanted, bint retain, bint create_graph)
