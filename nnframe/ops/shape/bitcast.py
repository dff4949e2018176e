"""`view(dtype)`: the same bytes as elements of another type."""

from __future__ import annotations

from nnframe.core import dtypes
from nnframe.core.dispatch import copy_in
from nnframe.core.dtypes import DType
from nnframe.core.hidden import is_hidden, mirror
from nnframe.core.modes import uncacheable
from nnframe.core.op import Op
from nnframe.core.spec import Ints, Spec, row_major
from nnframe.core.tensor import Tensor
from nnframe.core.writes import as_view
from nnframe.errors import ShapeError


def _recast(dtype: DType, x: Spec) -> Spec:
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new:
        return x.but(dtype=dtype)

    def scaled(strides: Ints) -> Ints:
        return (*(n * old // new for n in strides[:-1]), 1)

    shape, strides = (*x.shape[:-1], x.shape[-1] * old // new), scaled(x.strides)
    return x.but(shape=shape, strides=strides, logical_strides=strides, dtype=dtype)


BITCAST = Op("bitcast", _recast, offset=lambda attrs, x: 0)


def bitcast(input: Tensor, dtype: DType) -> Tensor:
    """Return a view off the tape. If the types differ in size, so does the last dim."""
    uncacheable()  # it depends on the offset
    x, old, new = input.detach(), input.element_size(), dtypes.checked(dtype).itemsize
    if old != new:
        strides = x._spec.logical_strides
        counts = (*x.shape[-1:], *strides[:-1], x.storage_offset())
        if strides[-1:] != (1,) or any(n * old % new for n in counts):
            raise ShapeError(
                f"view: {x._spec} with the strides {strides} and the offset "
                f"{x.storage_offset()} has no contiguous rows of whole {dtype.name} elements."
            )
        if (x._storage.resident_address + x._offset) % dtype.to_real().itemsize:
            x = copy_in(x, row_major)  # borrowed memory, such as a file's, that kernels cannot read
        elif is_hidden(x._spec):
            if x._storage.shared:
                raise ShapeError("view: another library shares this tensor. View a .clone() of it.")
            x = mirror(x, copy_in(x, row_major), is_view=False)
    return as_view(BITCAST, x, dtype).detach()
