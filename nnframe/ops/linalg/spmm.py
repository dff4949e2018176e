"""SpMM, the one primitive of sparse tensors: a CSR matrix times a dense one."""

from __future__ import annotations

import numpy as np

from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec, row_major
from nnframe.core.storage import Array


def _reference(call: Call, starts: Array, columns: Array, values: Array, dense: Array) -> Array:
    result = np.zeros(call.outputs[0].shape, dense.dtype)
    for row in np.flatnonzero(np.diff(starts)):
        own = slice(starts[row], starts[row + 1])
        result[row] = values[own] @ dense[columns[own]]
    return result


def _shapes(by_columns: bool, starts: Spec, columns: Spec, values: Spec, dense: Spec) -> Spec:
    order = _column_major if by_columns else row_major
    return dense.new((starts.numel - 1, dense.shape[1]), order=order)


def _column_major(ndim: int) -> Ints:
    return 1, 0


# In float32 or float64. The indices must be valid, as no kernel checks them.
SPMM = Op(
    "spmm",
    _shapes,
    _reference,
    products=lambda call: call.inputs[2].numel * call.outputs[0].shape[1],
)
