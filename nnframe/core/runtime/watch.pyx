"""watch.py, through CPython's versions of classes and dicts."""

from cpython.mem cimport PyMem_Free, PyMem_Realloc

from nnframe.core.runtime.capi cimport attributes_of, entries_of, type_version

cdef extern from "dict_version.h":
    int nf_watch_dict(PyObject* entries)
    uint64_t nf_dict_version(PyObject* entries)


cdef bint is_blind = False  # this Python does not report every change


cdef class Watch:
    def __dealloc__(self):
        PyMem_Free(self.followed)

    cdef int add(self, PyObject* value, PyObject* entries) except -1:
        cdef Followed added = Followed(value, entries, 0, 0)
        if self.count == self.capacity:
            more = PyMem_Realloc(self.followed, (2 * self.count + 32) * sizeof(Followed))
            if more == NULL:
                raise MemoryError()
            self.followed, self.capacity = <Followed*>more, 2 * self.count + 32
        if entries != NULL:
            self.has_given_up |= is_blind or nf_watch_dict(entries) < 0
            added.version = nf_dict_version(entries)
            added.class_version = 0 if value == NULL else type_version(<object>value)
        self.followed[self.count] = added
        self.count += 1
        return 0

    cpdef add_object(self, value):
        entries = attributes_of(value)
        self.add(<PyObject*>value, <PyObject*>entries)

    cpdef add_dict(self, entries):
        entries = entries_of(entries)
        self.add(NULL, <PyObject*>entries)

    cpdef add_member(self, value):
        self.add(<PyObject*>value, NULL)

    cpdef give_up(self):
        self.has_given_up = True

    cpdef list members(self, root):
        """Each pointer is read only after the dict that holds it has proved unchanged."""
        cdef list found = []
        cdef Followed* own
        if self.has_given_up or self.count == 0 or self.followed[0].value != <PyObject*>root:
            return None
        for i in range(self.count):
            own = &self.followed[i]
            if own.entries == NULL:
                found.append(<object>own.value)
                continue
            if own.value != NULL:
                if type_version(<object>own.value) != own.class_version:
                    return None
                entries = attributes_of(<object>own.value)
                if <PyObject*>entries != own.entries:
                    return None
            if nf_dict_version(own.entries) != own.version:
                return None
        return found


cdef bint misses_attributes() except -1:
    """Python 3.13.0, for one, tells no watcher of a store to an attribute that is kept inline."""
    cdef Watch watch = Watch()
    probe = type("Probe", (), {})()
    probe.value = 0
    watch.add_object(probe)
    probe.value = 1
    return watch.members(probe) is not None


is_blind = misses_attributes()
