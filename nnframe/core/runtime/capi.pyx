"""capi.py, through CPython's C API."""

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState, PyThreadState_Get
from cpython.weakref cimport PyWeakref_NewRef

import threading

cdef extern from "Python.h":
    word PyThreadState_GetID(PyThreadState* state)  # which no other thread has had
    object PyObject_GenericGetDict(object value, void* context)

cdef extern from *:
    "#define nf_type_version(value) (Py_TYPE(value)->tp_version_tag)"
    unsigned int nf_type_version(object value)


cdef class PerThread:
    def __init__(self, make):
        self.make, self.local = make, threading.local()

    cpdef get(self):
        cdef word thread = PyThreadState_GetID(PyThreadState_Get())
        if thread == self.last_thread:
            return self.last_value
        if not hasattr(self.local, "value"):
            self.local.value = self.make()
        value, former = self.local.value, self.last_value  # freeing that one may switch threads
        self.last_value, self.last_thread = value, thread
        return value


cdef class Lock:
    """The GIL guards these fields, so the system's lock is only taken once a thread has to wait."""

    def __init__(self):
        self.reset()

    cpdef acquire(self):
        cdef word thread = PyThreadState_GetID(PyThreadState_Get())
        if self.waiters or self.depth:
            if self.depth and self.owner == thread:
                self.depth += 1
                return
            if self.depth and not self.is_inner_held:  # for the owner, who will release it
                self.is_inner_held = self.inner.acquire()
            self.waiters += 1
            try:
                self.is_inner_held = self.inner.acquire()
            finally:
                self.waiters -= 1
        self.owner, self.depth = thread, 1

    cpdef release(self):
        self.depth -= 1
        if not self.depth and self.is_inner_held:
            self.is_inner_held = False
            self.inner.release()

    def reset(self):
        self.inner, self.depth, self.waiters, self.is_inner_held = threading.Lock(), 0, 0, False


cpdef dict attributes_of(value):
    return entries_of(PyObject_GenericGetDict(value, NULL))


cpdef dict entries_of(mapping):
    if not isinstance(mapping, dict):
        raise TypeError(f"expected a dict, not {type(mapping).__name__}.")
    return <dict>mapping


cpdef word identity(value) noexcept:
    return <size_t><PyObject*>value


cpdef Py_ssize_t index_of(list values, value) noexcept:
    cdef Py_ssize_t i, count = len(values)
    for i in range(count):
        if PyList_GET_ITEM(values, i) == <PyObject*>value:
            return i
    return count


cpdef word type_version(value) noexcept:
    return nf_type_version(value)


cpdef weak_reference(value):
    return PyWeakref_NewRef(value, None)
