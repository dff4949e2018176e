cimport cython
from libc.stdint cimport uint64_t

from nnframe.core.storage cimport Storage, word


@cython.final
cdef class Entry:
    cdef readonly object function
    cdef readonly bint is_native
    cdef void* launch
    cdef void* allocate


@cython.final
cdef class Words:
    cdef uint64_t* items
    cdef uint64_t[56] first_items
    cdef Py_ssize_t count, capacity

    cdef int reserve(self, Py_ssize_t count) except -1
    cpdef int extend(self, Words other) except -1
    cpdef Py_ssize_t size(self) noexcept
    cpdef list signed(self)
    cpdef Words since(self, Py_ssize_t start)
    cpdef truncate(self, Py_ssize_t count)
    cpdef bint equals(self, Words other) except -1
    cpdef Py_ssize_t digest(self) noexcept
    cpdef launch(self, Entry kernel)

    # A step calls these thousands of times, so other modules inline them.
    cdef inline int add(self, word value) except -1:
        if self.count == self.capacity:
            self.reserve(4 * self.capacity)
        self.items[self.count] = value
        self.count += 1
        return 0

    cdef inline long long signed_at(self, Py_ssize_t i) except? -2:
        if not 0 <= i < self.count:
            raise IndexError(i)
        return <long long>self.items[i]


cpdef new_instance(type base, type cls)
cpdef word float_bits(double value) noexcept
cpdef Storage allocate_storage(Entry allocator, long long nbytes, spec)
cpdef int fill_storage(Storage storage, Entry allocator) except -1
cpdef word as_word(value) except? 1
cpdef Words new_words()
cpdef Words words_of(list values)
