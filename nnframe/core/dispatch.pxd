cimport cython

from nnframe.core.runtime.launch cimport Launcher, address_of, launch_at, launch_on
from nnframe.core.modes cimport Deferral, ThreadState, current_thread, using
from nnframe.core.runtime.native cimport Entry, allocate_storage, float_bits
from nnframe.core.node cimport next_serial
from nnframe.core.runtime.plan cimport Plan, find_plan
from nnframe.core.runtime.segment cimport can_defer, defer, placeholder, with_snapshots
from nnframe.core.storage cimport Pager, Storage, new_storage, pin, pinned, register, unpin
from nnframe.core.tape cimport record_op
from nnframe.core.tensor cimport TensorBase, wrap

cdef object _FLOAT, _INT, _BOOL, _COMPLEX
cdef list observers
cdef dict live_exports

cpdef apply(op, inputs, attrs=*, TensorBase into=*)
@cython.locals(x=TensorBase, plan=Plan, is_decomposed=bint)
cdef _apply(op, list inputs, attrs, TensorBase into, ThreadState state)
@cython.locals(x=TensorBase, held=list, result=object)
cpdef execute(Plan plan, list inputs, TensorBase into, bint taped, ThreadState state)
@cython.locals(base=TensorBase)
cpdef TensorBase view_of(TensorBase x, spec, long long offset)
@cython.locals(outputs=list)
cdef _run(Plan plan, list inputs, TensorBase into, ThreadState state, list held)
@cython.locals(is_bare=bint)
cdef bint _is_simple(Plan plan) except -1
cdef TensorBase _new_output(Plan plan, Py_ssize_t i, recorder, list held)
@cython.locals(addresses=list, places=tuple)
cpdef launch(Plan plan, list inputs, list outputs, origin=*)
@cython.locals(outputs=list, i=Py_ssize_t)
cdef _deferred(Plan plan, list inputs, TensorBase into, Deferral deferral)
cdef _slow_path(Plan plan, list inputs, TensorBase into)
cpdef TensorBase _allocated(Entry allocation, Pager pager, spec, long long nbytes)
cpdef TensorBase operand(op, value)
