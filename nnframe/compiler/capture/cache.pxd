cimport cython

from nnframe.compiler.capture.program cimport CompiledSegment
from nnframe.core.modes cimport Deferral, ThreadState, current_thread
from nnframe.core.runtime.segment cimport Segment

cdef list observers
cdef class ProgramCache


cdef class _Call(Deferral):
    cdef ProgramCache cache
    cdef bint is_backward

    cpdef run(self, segment, cause)


@cython.final
cdef class ProgramCache:
    cdef object __weakref__
    cdef readonly object capacity, backward, history, arenas
    cdef readonly bint check, fullgraph
    cdef readonly dict programs, tapes
    cdef readonly list ran, ran_before
    cdef CompiledSegment latest

    @cython.locals(state=ThreadState, segment=Segment, deferral=_Call, stack=tuple)
    cpdef call(self, function, tuple args, dict kwargs, bint is_backward=*)
    @cython.locals(program=CompiledSegment)
    cdef _begin_call(self)
    @cython.locals(results=list, slot=Py_ssize_t, program=CompiledSegment)
    cpdef run(self, Segment segment, cause, bint is_backward)
    @cython.locals(program=CompiledSegment)
    cdef CompiledSegment _program_for(self, Segment segment, list results)
    cdef CompiledSegment _compile(self, Segment segment, list results, digest, list varying)


cdef bint _must_run_eagerly() except -1
