cimport cython

from nnframe.compiler.executor cimport Executable
from nnframe.core.dispatch cimport launch
from nnframe.core.runtime.native cimport Words
from nnframe.core.runtime.plan cimport Plan
from nnframe.core.runtime.segment cimport Segment, give_memory, placeholder
from nnframe.core.storage cimport Storage, new_storage, pinned, unpin
from nnframe.core.tensor cimport TensorBase, wrap

@cython.locals(last=list, at=Py_ssize_t)
cdef list _last_uses(Segment segment)
@cython.locals(
    log=Words, storages=list, operands=list, specs=tuple, plan=Plan, storage=Storage,
    start=Py_ssize_t, arity=Py_ssize_t, slot=Py_ssize_t, k=Py_ssize_t, numbers=Py_ssize_t, offset=cython.longlong,
)
cpdef interpret(Segment segment, list given)
@cython.locals(x=TensorBase, storage=Storage, held=list, new=list, plan=Plan)
cdef _step(action, list operands, origin)
