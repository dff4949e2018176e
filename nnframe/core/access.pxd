cimport cython

from nnframe.core.dispatch cimport view_of
from nnframe.core.launch cimport address_of
from nnframe.core.modes cimport current_thread
from nnframe.core.storage cimport pinned, unpin
from nnframe.core.tensor cimport TensorBase, edge_of
from nnframe.core.trie cimport Trie, TrieNode

ctypedef long long count

cdef dict _readers, live_exports
cdef list observers
cdef Trie _slices

cdef _read(TensorBase x)
@cython.locals(
    items=tuple, shape=tuple, strides=tuple, node=TrieNode, specs=tuple, axis=Py_ssize_t,
    size=count, stride=count, first=count, stop=count, start=count, offset=count, itemsize=count,
)
cdef _sliced(TensorBase x, key, getitem)
cdef bint _is_bound(start, stop)
cdef count _clamped(bound, count size) except -1
