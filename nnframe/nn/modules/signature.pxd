cimport cython

from nnframe.core.caching.call_cache cimport CallCache
from nnframe.core.modes cimport current_thread
from nnframe.core.runtime.capi cimport attributes_of, entries_of, identity, index_of, type_version
from nnframe.core.runtime.native cimport Words, as_word, float_bits, new_words
from nnframe.core.runtime.watch cimport Watch
from nnframe.core.storage cimport next_search
from nnframe.core.tensor cimport TensorBase, edge_of

cdef Py_ssize_t MAX_WORDS, MAX_DEPTH
cdef object _Registry, _OrderedDict
cdef dict _classes, _signatures, _memos
cdef CallCache _calls


@cython.final
cdef class Signature:
    cdef Words key, specs
    cdef Watch watch
    cdef list tensors, named
    cdef long long search
    cdef Py_ssize_t patience
    cdef bint is_plain

    cdef bint read(self, module, bint is_kept) except -1
    @cython.locals(own=dict)
    cdef bint _add_module(self, module, Py_ssize_t depth) except -1
    cdef bint _add(self, value, Py_ssize_t depth) except -1
    cdef _add_constant(self, value, Py_ssize_t depth)
    @cython.locals(entries=dict)
    cdef bint _add_members(self, members, Py_ssize_t depth) except -1
    @cython.locals(first=Py_ssize_t)
    cdef bint _add_tensor(self, TensorBase x) except -1


@cython.final
cdef class Memo:
    cdef Watch watch
    cdef Words specs
    cdef Signature signature
    cdef object forward

    @cython.locals(now=Signature, known=Signature)
    cdef list fill(self, module)
    @cython.locals(tensors=list, specs=Words)
    cdef list tensors_of(self, module)


@cython.locals(x=TensorBase, specs=Words)
cdef Words _specs_of(list tensors)
cdef bint is_built_in(module) except -1
cpdef bint has_hooks(dict own) except -1
@cython.locals(signature=Signature)
cdef Signature _kept(module)
@cython.locals(memo=Memo, known=Signature, tensors=list)
cpdef forward_cached(module, tuple args, dict kwargs)
