cimport cython

from nnframe.core.runtime.capi cimport weak_reference
from nnframe.core.runtime.native cimport Words, new_words
from nnframe.core.runtime.segment cimport Segment, give_memory
from nnframe.core.storage cimport Storage, pinned, register, unpin, word

cdef list observers


@cython.final
cdef class Loan:
    cdef object block, borrower
    cdef word address


@cython.final
cdef class CompiledSegment:
    cdef readonly Words operands
    cdef readonly list actions, specs, results, numbers, varying, given, slots, tables, backends, kinds
    cdef readonly object traced, positions, origins, replay
    cdef readonly list loans
    cdef object arenas
    cdef dict repeats
    cdef public object digest
    cdef readonly long long runs
    cdef bint pins

    cpdef bint matches(self, Segment segment, list results) except -1
    @cython.locals(numbers=list)
    cpdef list changed_numbers(self, Segment segment)
    @cython.locals(storages=list, held=list, storage=Storage, first=Py_ssize_t, slot=Py_ssize_t, i=Py_ssize_t)
    cpdef run(self, Segment segment)
    @cython.locals(key=Words, known=tuple)
    cdef _launch(self, list storages)
    @cython.locals(loans=list, loan=Loan)
    cdef _provide(self, Py_ssize_t i, Storage storage)


@cython.locals(address=word)
cdef word _start(Storage storage) except? 1
