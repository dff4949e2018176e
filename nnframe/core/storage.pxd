cimport cython

ctypedef unsigned long long word  # an address, or the bits of an immediate


@cython.freelist(32)
cdef class Storage:
    cdef object __weakref__
    cdef public object owner, spec, literal, mirror, mirrors, export, pager, evicted, segment
    cdef public word resident_address
    cdef public long long nbytes, version, born, generation, pins, last_used, leases
    cdef public long long slot, slot_offset, visit, listed_at
    cdef public bint trainable, readonly, shared, addressed, page_locked, claimed, is_saved

    @cython.final
    cdef _bind(self, owner, word address, long long nbytes, spec)


@cython.final
cdef class Lease:
    cdef readonly Storage storage
    cdef bint is_counted


cdef class Pager:
    cdef readonly set registry
    cdef object forget


cdef long long _clock, _searches, _UNUSED

@cython.locals(storage=Storage)
cpdef Storage new_storage(owner, word address, long long nbytes, spec)
cpdef long long next_search()
cpdef Storage register(Storage storage, Pager pager)
cpdef pin(Storage storage)
@cython.locals(storage=Storage)
cpdef unpin(list storages)
cpdef list pinned(list storages)
