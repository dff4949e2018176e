"""native.py, through the C entry points of native.h."""

cimport cython
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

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
    cdef Storage storage = new_storage(None, 0, nbytes, spec)
    fill_storage(storage, allocator)
    return storage


cpdef int fill_storage(Storage storage, Entry allocator) except -1:
    cdef uint64_t address = 0
    cdef int64_t nbytes = storage.nbytes or 1
    if allocator.allocate == NULL:
        memory = allocator.function(nbytes)
        address = memory.ptr
    else:
        memory = (<nf_allocate>allocator.allocate)(allocator.function, nbytes, &address)
    storage.owner, storage.resident_address = memory, address
    return 0


cpdef word as_word(value) except? 1:
    return PyLong_AsUnsignedLongLongMask(value)


@cython.freelist(8)
cdef class Words:
    def __dealloc__(self):
        if self.items != self.first_items:
            PyMem_Free(self.items)

    cdef int reserve(self, Py_ssize_t count) except -1:
        cdef uint64_t* more = <uint64_t*>PyMem_Malloc(count * sizeof(uint64_t))
        if more == NULL:
            raise MemoryError()
        memcpy(more, self.items, self.count * sizeof(uint64_t))
        if self.items != self.first_items:
            PyMem_Free(self.items)
        self.items, self.capacity = more, count
        return 0

    cpdef int extend(self, Words other) except -1:
        if self.count + other.count > self.capacity:
            self.reserve(2 * (self.count + other.count))
        memcpy(self.items + self.count, other.items, other.count * sizeof(uint64_t))
        self.count += other.count
        return 0

    cpdef Py_ssize_t size(self) noexcept:
        return self.count

    cpdef list signed(self):
        return [self.signed_at(i) for i in range(self.count)]

    cpdef Words since(self, Py_ssize_t start):
        cdef Words rest = new_words()
        for i in range(max(start, 0), self.count):
            rest.add(self.items[i])
        return rest

    cpdef truncate(self, Py_ssize_t count):
        self.count = max(min(count, self.count), 0)

    cpdef bint equals(self, Words other) except -1:
        cdef size_t nbytes = self.count * sizeof(uint64_t)
        return self.count == other.count and memcmp(self.items, other.items, nbytes) == 0

    cpdef Py_ssize_t digest(self) noexcept:
        cdef uint64_t total = self.count
        for i in range(self.count):
            total = (total ^ self.items[i] ^ total >> 32) * 0x9E3779B97F4A7C15ULL
        return total >> 4

    cpdef launch(self, Entry kernel):
        if kernel.launch == NULL:
            kernel.function(*[self.items[i] for i in range(self.count)])
        else:
            (<nf_launch>kernel.launch)(kernel.function, self.items, self.count)


cpdef Words new_words():
    cdef Words words = Words.__new__(Words)
    words.items, words.capacity = words.first_items, sizeof(words.first_items) // sizeof(uint64_t)
    return words


cpdef Words words_of(list values):
    cdef Words words = new_words()
    for value in values:
        words.add(as_word(value))
    return words
