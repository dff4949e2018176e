"""The launch of search.cu, which serves `searchsorted` and `bucketize`."""

from __future__ import annotations

from nnframe.backends.cuda.runtime.launch import KERNELS, bind, instance
from nnframe.backends.cuda.runtime.sizes import blocks_for, next_power_of_two
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import row_major
from nnframe.ops.indexing.search import SEARCH


@KERNELS.register(SEARCH, row_major, row_major)
def _search(call: Call) -> Kernel:
    rows, values = call.inputs
    function = instance("search.cu", "search", rows.dtype, bool(call.attrs))
    sizes = values.numel, values.shape[-1], rows.shape[-1], next_power_of_two(rows.shape[-1])
    return Kernel("search", bind(function, blocks_for(values.numel), 3, *sizes))
