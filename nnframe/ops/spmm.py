"""The one primitive of sparse tensors: compressed rows times a dense matrix."""

from __future__ import annotations

import numpy as np

from nnframe.core.kernel import Call
from nnframe.core.op import Op
from nnframe.core.storage import Array


def _reference(call: Call, starts: Array, columns: Array, values: Array, dense: Array) -> Array:
    result = np.zeros(call.outputs[0].shape, dense.dtype)
    for row in np.flatnonzero(np.diff(starts)):
        own = slice(starts[row], starts[row + 1])
        result[row] = values[own] @ dense[columns[own]]
    return result


# In float32 or float64. The indices must be valid, as no kernel checks them.
SPMM = Op(
    "spmm",
    lambda attrs, starts, columns, values, dense: dense.new((starts.numel - 1, dense.shape[1])),
    _reference,
)
