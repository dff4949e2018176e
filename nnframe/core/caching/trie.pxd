cimport cython

cdef class Trie


@cython.final
cdef class TrieNode:
    cdef public object value
    cdef readonly Py_ssize_t depth
    cdef Trie trie
    cdef dict children
    cdef object token
    cdef TrieNode last_child

    @cython.locals(last=TrieNode, node=TrieNode)
    cpdef TrieNode child(self, token)


@cython.final
cdef class Trie:
    cdef Py_ssize_t capacity, size
    cdef TrieNode top

    cpdef TrieNode root(self)
