"""routine.py, as a launch of core/runtime/native.h that calls its C functions directly."""

cimport cython
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from array import array
from itertools import chain

from nnframe.backends.cuda.runtime.device import get_current_stream, thread_context

cdef extern from "native.h":
    const char* NF_LAUNCH_CAPSULE

ctypedef uint64_t u
# On the 64-bit systems that CUDA runs on, each integer or pointer takes one register or stack slot,
# and a function ignores those past its own.
ctypedef int (*CFunction)(u, u, u, u, u, u, u, u, u, u, u, u, u, u, u, u) noexcept nogil

cdef enum:  # as in steps.py
    MAX_ARITY = 16
    MAX_CELLS = 4200
    FRAME = 1
    STREAM = 2
    IS_PROGRAMMATIC = 3
    RESULT_ADDRESS = 4
    RESULT = 5

cdef object current_stream = get_current_stream, context = thread_context
cdef uint64_t NO_STREAM = <uint64_t>-1, programmatic_stream = NO_STREAM


def set_programmatic_stream(stream):
    global programmatic_stream
    programmatic_stream = NO_STREAM if stream is None else stream


@cython.final
cdef class _Step:
    cdef object function
    cdef CFunction address
    cdef Py_ssize_t arity
    cdef bytes frame, patches

    def __init__(self, step):
        self.function, self.arity = step.function, step.arity
        self.address = <CFunction><size_t>step.address
        self.frame = step.frame.ljust(8 * MAX_ARITY, b"\0")
        self.patches = array("q", chain(*step.patches)).tobytes()

    cdef void fill(self, uint64_t* frame, const uint64_t* words, uint64_t* special) noexcept:
        cdef const int64_t* patch = <const int64_t*><const char*>self.patches
        cdef const int64_t* end = patch + len(self.patches) // 8
        memcpy(frame, <const char*>self.frame, len(self.frame))
        special[FRAME] = <size_t>frame
        while patch != end:
            frame[patch[0]] += words[patch[1]] if patch[1] >= 0 else special[-patch[1]]
            patch += 2

    cdef int call_c(self, const uint64_t* words, uint64_t* special) except -1:
        cdef uint64_t[MAX_CELLS] a
        cdef int status
        self.fill(a, words, special)
        with nogil:  # a launch blocks while the stream's queue is full
            status = self.address(
                a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7],
                a[8], a[9], a[10], a[11], a[12], a[13], a[14], a[15],
            )
        if status:
            self.function.errcheck(status, self.function, ())
        return 0

    cdef int call_python(self, const uint64_t* words, uint64_t* special) except -1:
        cdef uint64_t* frame = new_words(len(self.frame) // 8)
        try:
            self.fill(frame, words, special)
            self.function(*[frame[i] for i in range(self.arity)])
        finally:
            PyMem_Free(frame)
        return 0


cdef uint64_t* new_words(Py_ssize_t count) except NULL:
    cdef uint64_t* words = <uint64_t*>PyMem_Malloc(count * sizeof(uint64_t))
    if words == NULL:
        raise MemoryError()
    return words


cdef int launch(self, const uint64_t* words, Py_ssize_t count) except -1:
    return (<Routine>self).run(words, count)


cdef class Routine:
    entry = PyCapsule_New(<void*>launch, NF_LAUNCH_CAPSULE, NULL)

    def __init__(self, steps, count, lock=None, enter=None, owner=None):
        self.steps = [_Step(step) for step in steps]
        self.count, self.lock, self.enter, self.owner = count, lock, enter, owner

    def __call__(self, *given):
        cdef uint64_t* words = new_words(len(given))
        try:
            for i in range(len(given)):
                words[i] = PyLong_AsUnsignedLongLongMask(given[i])
            self.run(words, len(given))
        finally:
            PyMem_Free(words)

    cdef int run(self, const uint64_t* words, Py_ssize_t count) except -1:
        if count != self.count:
            raise TypeError(f"this launch takes {self.count} words, but got {count}.")
        device = None if self.enter is None else self.enter()
        if device is not None:
            with device:
                return self.run(words, count)
        if self.lock is None:
            return self.run_here(words)
        with self.lock:
            return self.run_here(words)

    cdef int run_here(self, const uint64_t* words) except -1:
        cdef uint64_t[RESULT + 1] special
        cdef _Step step
        context.is_bound  # a thread's first access binds it
        special[STREAM] = current_stream().ptr
        special[IS_PROGRAMMATIC] = special[STREAM] == programmatic_stream
        special[RESULT_ADDRESS], special[RESULT] = <size_t>&special[RESULT], 0
        for step in self.steps:
            if step.address == NULL:
                step.call_python(words, special)
            else:
                step.call_c(words, special)
        return 0
