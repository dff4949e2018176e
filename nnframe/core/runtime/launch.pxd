cimport cython

from nnframe.core.runtime.native cimport Entry, Words, as_word, new_words
from nnframe.core.storage cimport word
from nnframe.core.tensor cimport TensorBase

@cython.locals(start=word)
cpdef word address_of(TensorBase x) except? 1
@cython.locals(words=Words, x=TensorBase)
cpdef launch_on(Entry kernel, list inputs, TensorBase output)
@cython.locals(words=Words, slot=Py_ssize_t)
cpdef launch_at(Entry kernel, list addresses, tuple places)


@cython.final
cdef class Launcher:
    cdef readonly object kernel
    cdef readonly long long workspace
    cdef Entry known

    cpdef Entry entry(self)


@cython.final
cdef class LaunchList:
    cdef list steps

    @cython.locals(launcher=Launcher)
    cpdef run(self, list addresses)
