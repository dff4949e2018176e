cimport cython

cdef tuple _SEQUENCES
cdef frozenset _SCALARS

cpdef children(node)
cpdef with_children(node, list values)
cdef _values(node, int depth)
cdef _collect(node, only, list leaves, int depth)
cpdef list tree_leaves(tree, only=*)
cdef _build(spec, leaves)
@cython.locals(specs=list)
cpdef tree_structure(tree, only=*, int _depth=*)
