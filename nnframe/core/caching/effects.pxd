cimport cython

from nnframe.core.level cimport Samples, Level
from nnframe.core.node cimport Node, next_serial
from nnframe.core.runtime.capi cimport weak_reference
from nnframe.core.runtime.native cimport Words, new_words
from nnframe.core.runtime.plan cimport Plan
from nnframe.core.runtime.segment cimport Segment
from nnframe.core.storage cimport Storage, new_storage
from nnframe.core.tape cimport OpNode, Saved
from nnframe.core.tensor cimport TensorBase, wrap

cdef long long _IMMEDIATE
cdef object _unborn


@cython.final
cdef class Place:
    cdef Py_ssize_t storage
    cdef object spec
    cdef long long offset


cdef class Objects:
    cdef readonly list levels, storages, nodes, tensors
    cdef readonly Words anchors

    @cython.final
    cdef start(self)
    @cython.final
    cdef long long offset_in(self, Py_ssize_t storage, long long offset) except? -2
    @cython.final
    cdef TensorBase tensor_at(self, Place place)
    @cython.final
    cdef tuple edge(self, tuple link)


@cython.final
cdef class Marks:
    cdef Py_ssize_t number
    cdef long long writes
    cdef bint readonly, claimed, is_saved

    cdef put_on(self, Storage storage)


@cython.final
cdef class NewStorage:
    cdef object spec
    cdef long long nbytes
    cdef bint has_birth
    cdef Py_ssize_t level
    cdef Place home
    cdef Storage kept
    cdef Marks marks

    @cython.locals(storage=Storage, samples=Samples)
    cdef Storage make(self, Objects objects)


@cython.final
cdef class NewSaved:
    cdef Place place
    cdef Py_ssize_t position
    cdef long long lag

    @cython.locals(saved=Saved, place=Place)
    cdef Saved make(self, Objects objects)


@cython.final
cdef class NewNode:
    cdef list links, saved, sharing
    cdef Plan plan
    cdef object kind, fields, outputs, attrs
    cdef bint in_place

    @cython.locals(node=Node, own=OpNode, saved=NewSaved, level=Level)
    cdef Node make(self, Objects objects)


@cython.final
cdef class NewTensor:
    cdef Place place
    cdef tuple link
    cdef Py_ssize_t base

    @cython.locals(x=TensorBase, base=TensorBase)
    cdef TensorBase make(self, Objects objects)


@cython.final
cdef class Slot:
    cdef Py_ssize_t storage
    cdef object spec
    cdef long long first_offset

    @cython.locals(storage=Storage)
    cdef Storage enter(self, Segment segment, Objects objects)


@cython.final
cdef class Effects:
    cdef public Words key, operands
    cdef public list named, guards, constants, marks, released, storages, nodes, tensors, mirrors
    cdef public list slots, actions, numbers
    cdef public object result

    @cython.locals(marks=Marks, storage=NewStorage, node=NewNode, tensor=NewTensor, used=Node)
    cdef repeat(self, Segment segment, Objects objects)
    @cython.locals(places=Words, operands=Words, slot=Slot, given=Storage, i=Py_ssize_t, at=cython.longlong, offset=cython.longlong)
    cdef _log(self, Segment segment, Objects objects)


cdef _filled(pattern, Objects objects)
