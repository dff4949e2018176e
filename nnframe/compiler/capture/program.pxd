cimport cython

from nnframe.core.runtime.segment cimport Segment, give_memory
from nnframe.core.storage cimport Storage, pinned, register, unpin, word

cdef list observers


@cython.final
cdef class CompiledSegment:
    cdef readonly list tokens, specs, results, numbers, varying, given, slots, tables, backends, kinds
    cdef readonly object traced, positions, origins, replay
    cdef readonly dict loans
    cdef public object digest
    cdef readonly long long runs
    cdef bint pins

    cpdef bint matches(self, Segment segment, list results) except -1
    @cython.locals(numbers=list)
    cpdef list changed_numbers(self, Segment segment)
    @cython.locals(storages=list, held=list, storage=Storage, first=Py_ssize_t)
    cpdef run(self, Segment segment)
    @cython.locals(loans=list, loan=list)
    cdef _provide(self, i, Storage storage)


@cython.locals(address=word)
cdef word _start(Storage storage) except? 1
