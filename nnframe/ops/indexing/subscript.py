"""`x[...]` and `x[...] = value`, by NumPy's and PyTorch's rules."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from nnframe.core import dtypes
from nnframe.core.caching.call_cache import cached
from nnframe.core.device import CPU
from nnframe.core.dispatch import Number
from nnframe.core.modes import are_reads_costly
from nnframe.core.runtime.backend import backend_of
from nnframe.core.spec import broadcasts_to, dense_strides
from nnframe.core.tensor import Tensor
from nnframe.core.writes import as_view
from nnframe.errors import ArgumentError, OutOfRangeError, ShapeError
from nnframe.ops.checks import check_fits
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.indexing.gather_scatter import IndexOptions, put, take
from nnframe.ops.io.interop import as_tensor, copied_from, host_values
from nnframe.ops.registry import export
from nnframe.ops.shape.join import stack
from nnframe.ops.shape.views import SLICE, AxisIndex, wrap_index

_INDEX = IndexOptions("index", wrap=True)
MAX_LISTED_AXES = 31  # a longer list is always one index, as in PyTorch
_AXIS_ENTRIES = (Tensor, np.ndarray, Sequence, slice, EllipsisType, type(None))


def _compacted(mask: Tensor) -> Tensor:
    """Compute `argwhere` on the device by stream compaction. Zeros go to a spare first slot."""
    flat, steps = mask.flatten(), dense_strides(mask.shape)
    slots, places = flat.cumsum(0) * flat, flat.new_zeros(int(flat.sum()) + 1, dtype=dtypes.int64)
    put(places, 0, slots, iota(len(flat), mask.device) * flat, IndexOptions("nonzero"))
    return stack([places[1:] // step % n for step, n in zip(steps, mask.shape)], 1)


@export(method=True, cached=False)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """Return the indices of the elements that are not 0. Their count is read on the host."""
    mask = input.bool() if input.ndim or not as_tuple else input.bool().view(1)
    if not mask.ndim:
        found = as_tensor(np.argwhere(host_values("nonzero", mask)), device=input.device)
    elif backend_of(mask.device).is_asynchronous:
        found = _compacted(mask)
    else:
        by_axis = np.array(host_values("nonzero", mask).nonzero())
        found = copied_from(by_axis, dtypes.int64).to(input.device).t().detach()
    return found.unbind(1) if as_tuple else found


def _normalize_index(x: Tensor, item: Any) -> Any:
    """Convert an index entry to an int, a slice, None, Ellipsis or a tensor on `x`'s device."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple | range | np.ndarray | np.bool_ | bool):
        item = as_tensor(item, device=x.device)
        item = item.long() if not item.numel() and item.is_floating_point() else item
    if not isinstance(item, Tensor) or item.dtype.is_inexact:
        kind = f"a {item.dtype.name} tensor" if isinstance(item, Tensor) else type(item).__name__
        raise OutOfRangeError(
            f"an index must be an integer, a slice, None, ..., "
            f"or a tensor of integers or bools, not {kind}."
        )
    if item.dtype is dtypes.uint8:
        item = item.bool()
    is_number = not item.ndim and item.dtype is not dtypes.bool_
    if is_number and not (backend_of(item.device).is_asynchronous or are_reads_costly()):
        return int(item)
    return item.to(x.device)


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is dtypes.bool_:
        return item.ndim
    return item is not None and item is not ...


def _axis_index(item: Any, axis: int, size: int) -> AxisIndex:
    if not isinstance(item, slice):
        return wrap_index(item, axis, size)
    if item.step is not None and operator.index(item.step) <= 0:
        raise ArgumentError(
            f"a slice's step must be positive, not {item.step}. To reverse, use flip."
        )
    return range(*item.indices(size))


def _basic(x: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """Apply basic indexing. Return the view, and the index tensors by their first axis in it."""
    items = [_normalize_index(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    shape = x._spec.shape
    spare = len(shape) - sum(map(_axes_taken, items))
    ellipses = [i for i, item in enumerate(items) if item is ...] or [len(items)]
    if spare < 0 or len(ellipses) > 1:
        raise OutOfRangeError(f"too many indices for a tensor of shape {tuple(shape)}.")
    items[ellipses[0] : ellipses[0] + 1] = [slice(None)] * spare
    basic: list[AxisIndex] = []
    sizes: list[int] = []
    tensors = {}
    for item in items:
        if isinstance(item, Tensor):
            tensors[len(sizes)] = item if _axes_taken(item) else item.view(1)
            covered = shape[len(basic) : len(basic) + _axes_taken(item)]
            basic += map(range, covered)
            sizes += covered or [1]
        elif item is None:
            sizes.append(1)
        else:
            basic.append(axis_index := _axis_index(item, len(basic), shape[len(basic)]))
            sizes += [len(axis_index)] if isinstance(axis_index, range) else []
    view = as_view(SLICE, x, tuple(basic))
    return view if view.ndim == len(sizes) else view.view(sizes), tensors


class _Advanced(NamedTuple):
    """Advanced indices as one flat index into the axes `start` to `end` of `source`."""

    source: Tensor
    start: int
    end: int
    places: Tensor


def _check_mask(x: Tensor, axis: int, mask: Tensor) -> None:
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise OutOfRangeError(
            f"a mask of shape {tuple(mask.shape)} does not match the dims from {axis} on "
            f"of a tensor of shape {tuple(x.shape)}."
        )


def _advanced(x: Tensor, tensors: dict[int, Tensor]) -> _Advanced:
    indices: dict[int, Tensor] = {}
    for axis, tensor in tensors.items():
        if tensor.dtype is dtypes.bool_:
            _check_mask(x, axis, tensor)
            indices.update(enumerate(nonzero(tensor, as_tuple=True), axis))
        else:
            indices[axis] = tensor
    axes = list(indices)
    if len(axes) == 1:
        return _Advanced(x, axes[0], axes[0], indices[axes[0]])
    broadcast_shape("index", *(index.shape for index in indices.values()))
    flat: Any = None
    for axis, index in indices.items():  # looking each up in 0, 1, 2, ... checks and wraps it
        checked = take(iota(x.shape[axis], x.device), 0, index, _INDEX)
        flat = checked if flat is None else flat * x.shape[axis] + checked
    if axes[-1] - axes[0] == len(axes) - 1:
        return _Advanced(x, axes[0], axes[-1], flat)
    others = [axis for axis in range(x.ndim) if axis not in indices]
    return _Advanced(x.permute(*axes, *others), 0, len(axes) - 1, flat)


def _stands_for_tuple(key: list[Any]) -> bool:
    """Tell whether a list has an entry for each axis, as in `x[[rows, columns]]`.

    A list of numbers is one index. As in PyTorch, 0-d tensors do not count as numbers.
    """
    if len(key) > MAX_LISTED_AXES or set(map(type, key)) == {int}:
        return False
    if is_tuple := any(isinstance(item, _AXIS_ENTRIES) for item in key):
        warnings.warn(
            "Using a non-tuple sequence for multidimensional indexing: x[[i, j]] means x[i, j] "
            "unless i and j are plain numbers. Write that, or for rows x[tensor([i, j])].",
            stacklevel=3,
        )
    return is_tuple


def getitem(self: Tensor, key: Any) -> Tensor:
    """Turn a list, an array or a CPU mask into a tensor of positions, for the call cache."""
    if type(key) is list and _stands_for_tuple(key):
        key = tuple(key)
    elif type(key) is list or type(key) is np.ndarray:
        key = _normalize_index(self, key)
    is_mask = isinstance(key, Tensor) and key.dtype is dtypes.bool_ and key.ndim
    if is_mask and key.device is self.device is CPU:
        _check_mask(self, 0, key)
        places = host_values("a mask", key).ravel().nonzero()[0]
        return _masked(self, key.ndim, copied_from(places, dtypes.int64))
    return _subscript(self, key)


@cached
def _masked(x: Tensor, ndim: int, places: Tensor) -> Tensor:
    return take(x.flatten(0, ndim - 1), 0, places, _INDEX)


@cached
def _subscript(self: Tensor, key: Any) -> Tensor:
    view, tensors = _basic(self, key)
    if not tensors:
        return view
    source, start, end, index = _advanced(view, tensors)
    return take(source if start == end else source.flatten(start, end), start, index, _INDEX)


def _broadcast_value(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    extra = max(value.ndim - len(shape), 0)
    if math.prod(value.shape[:extra]) != 1 or not broadcasts_to(value.shape[extra:], shape):
        raise ShapeError(
            f"a value of shape {tuple(value.shape)} cannot be assigned "
            f"to elements of shape {tuple(shape)}."
        )
    return value.view(value.shape[extra:]) if extra else value


def setitem(self: Tensor, key: Any, value: Any) -> None:
    if type(key) is list and _stands_for_tuple(key):
        key = tuple(key)
    view, tensors = _basic(self, key)
    if isinstance(value, np.number):
        value = value.item()
    if isinstance(value, Number):
        if self.dtype not in (dtypes.float16, dtypes.bfloat16):  # which PyTorch lets overflow here
            check_fits("an assignment", self.dtype, value)
    elif not isinstance(value, Tensor):
        value = as_tensor(value, self.dtype, self.device)
    if not tensors:
        view.copy_(_broadcast_value(value, view.shape) if isinstance(value, Tensor) else value)
        return
    value = value.to(self) if isinstance(value, Tensor) else self.new_empty(()).copy_(value)
    (axis, mask), *others = tensors.items()
    if mask.dtype is dtypes.bool_ and not others and not value.ndim:  # needs no count of the mask
        _check_mask(view, axis, mask)
        view.masked_fill_(mask.view(*mask.shape, *[1] * (view.ndim - axis - mask.ndim)), value)
        return
    source, start, end, index = _advanced(view, tensors)
    before, after = source.shape[:start], source.shape[end + 1 :]
    shape = (*before, *index.shape, *after)
    target = source.view(*before, math.prod(source.shape[start : end + 1]), *after)
    put(target, start, index, _broadcast_value(value, shape).expand(shape), _INDEX)
