cimport cython

from nnframe.compiler.executor cimport Executable
from nnframe.core.dispatch cimport launch
from nnframe.core.runtime.plan cimport Plan
from nnframe.core.runtime.segment cimport Segment, placeholder
from nnframe.core.storage cimport Storage, new_storage, pinned, unpin
from nnframe.core.tensor cimport TensorBase, wrap

@cython.locals(last=list, at=Py_ssize_t, arity=Py_ssize_t, k=Py_ssize_t)
cdef list _last_uses(list tokens, Py_ssize_t count)
@cython.locals(
    tokens=list, storages=list, operands=list, specs=tuple, plan=Plan, storage=Storage,
    at=Py_ssize_t, k=Py_ssize_t, numbers=Py_ssize_t, offset=cython.longlong,
)
cpdef interpret(Segment segment, list given)
@cython.locals(x=TensorBase, storage=Storage, held=list, new=list)
cdef _step(action, list operands, origin)
