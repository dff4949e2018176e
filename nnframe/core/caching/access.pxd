cimport cython

from nnframe.core.dispatch cimport operand, view_of
from nnframe.core.runtime.launch cimport address_of
from nnframe.core.modes cimport ThreadState, current_thread
from nnframe.core.storage cimport Lease, Storage, new_storage, pinned, unpin
from nnframe.core.tensor cimport TensorBase, edge_of, wrap
from nnframe.core.caching.trie cimport Trie, TrieNode

ctypedef long long count

cdef object _ndarray, _address_of_buffer, _buffer_of, _integer
cdef dict _readers, _array_layouts, _array_specs, live_exports
cdef list observers
cdef Trie _slices
cdef tuple _last_reader

@cython.locals(state=ThreadState)
cdef _read(TensorBase x)
cdef tuple _array_layout(spec)
@cython.locals(storage=Storage, layout=tuple)
cpdef plain_array(TensorBase x, bint is_kept=*)
cdef _exported(TensorBase x)
@cython.locals(storage=Storage, specs=tuple)
cdef _imported(array, from_numpy)
@cython.locals(
    items=tuple, shape=tuple, strides=tuple, node=TrieNode, specs=tuple, axis=Py_ssize_t,
    size=count, stride=count, first=count, stop=count, start=count, offset=count, itemsize=count,
)
cdef _sliced(TensorBase x, key, getitem)
cdef bint _surely_fits(TensorBase x, value)
cdef bint _is_bound(start, stop)
cdef count _clamped(bound, count size) except -1
