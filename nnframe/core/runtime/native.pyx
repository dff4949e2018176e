"""native.py, through the C entry points of native.h."""

cimport cython
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from nnframe.core.storage cimport new_storage

cdef extern from "native.h":
    const char* NF_LAUNCH_CAPSULE
    const char* NF_ALLOCATE_CAPSULE
    ctypedef int (*nf_launch)(object self, const uint64_t* words, Py_ssize_t count) except -1
    ctypedef object (*nf_allocate)(object self, int64_t nbytes, uint64_t* address)

cdef tuple NO_ARGUMENTS = ()


cdef void* entry_point(function, const char* name):
    capsule = getattr(function, "entry", None)
    return PyCapsule_GetPointer(capsule, name) if PyCapsule_IsValid(capsule, name) else NULL


cdef class Entry:
    def __init__(self, function):
        self.function = function
        self.launch = entry_point(function, NF_LAUNCH_CAPSULE)
        self.allocate = entry_point(function, NF_ALLOCATE_CAPSULE)
        self.is_native = self.launch != NULL or self.allocate != NULL


cpdef new_instance(type base, type cls):
    if not issubclass(cls, base):
        raise TypeError(f"{cls.__name__} is no subclass of {base.__name__}.")
    return (<PyTypeObject*>base).tp_new(cls, <PyObject*>NO_ARGUMENTS, NULL)


cpdef word float_bits(double value) noexcept:
    cdef word bits = 0
    memcpy(&bits, &value, sizeof(bits))
    return bits


cpdef Storage allocate_storage(Entry allocator, long long nbytes, spec):
    cdef uint64_t address = 0
    if allocator.allocate == NULL:
        memory = allocator.function(nbytes or 1)
        address = memory.ptr
    else:
        memory = (<nf_allocate>allocator.allocate)(allocator.function, nbytes or 1, &address)
    return new_storage(memory, address, nbytes, spec)


cpdef word as_word(value) except? 1:
    return PyLong_AsUnsignedLongLongMask(value)


@cython.freelist(4)
cdef class Words:
    def __dealloc__(self):
        if self.items != self.first_items:
            PyMem_Free(self.items)

    cpdef int add(self, word value) except -1:
        cdef uint64_t* more
        if self.count == self.capacity:
            more = <uint64_t*>PyMem_Malloc(2 * self.capacity * sizeof(uint64_t))
            if more == NULL:
                raise MemoryError()
            memcpy(more, self.items, self.count * sizeof(uint64_t))
            if self.items != self.first_items:
                PyMem_Free(self.items)
            self.items, self.capacity = more, 2 * self.capacity
        self.items[self.count] = value
        self.count += 1
        return 0

    cpdef launch(self, Entry kernel):
        if kernel.launch == NULL:
            kernel.function(*[self.items[i] for i in range(self.count)])
        else:
            (<nf_launch>kernel.launch)(kernel.function, self.items, self.count)


cpdef Words new_words():
    cdef Words words = Words.__new__(Words)
    words.items, words.capacity = words.first_items, sizeof(words.first_items) // sizeof(uint64_t)
    return words
