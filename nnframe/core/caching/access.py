"""Short paths for what the call cache cannot serve: `item()`, NumPy arrays and basic indexing."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from nnframe.core import settings
from nnframe.core.caching.trie import Trie
from nnframe.core.device import CPU
from nnframe.core.dispatch import operand, view_of
from nnframe.core.hidden import is_hidden, live_exports
from nnframe.core.modes import current_thread, observers
from nnframe.core.runtime.backend import backend_of
from nnframe.core.runtime.launch import address_of
from nnframe.core.spec import ALIGNMENT, Spec
from nnframe.core.storage import Array, Lease, new_storage, pinned, unpin
from nnframe.core.tensor import Tensor, TensorBase, edge_of, wrap

F = TypeVar("F", bound=Callable[..., Any])

MAX_ENTRIES = 4096
FITS_ANY_FLOAT = 65504  # the largest float16
_readers: dict[Spec, Callable[[int], Any] | None] = {}
_last_reader: tuple[Spec | None, Callable[[int], Any] | None] = None, None
_slices = Trie(MAX_ENTRIES)  # of the specs at an unaligned and at an aligned address
_array_layouts: dict[Spec, tuple[Any, ...]] = {}
_array_specs: dict[tuple[Any, ...], tuple[Spec, Spec]] = {}  # unaligned, and aligned
_ndarray, _address_of_buffer, _buffer_of = np.ndarray, ctypes.addressof, ctypes.c_char.from_buffer
_integer = np.integer


def _forget_readers() -> None:
    global _last_reader
    _readers.clear()
    _last_reader = None, None


settings.listeners.append(_forget_readers)


def _reader_for(spec: Spec) -> Callable[[int], Any] | None:
    if len(_readers) >= MAX_ENTRIES:
        _readers.clear()
    is_scalar = spec.numel == 1 and not spec.immediate
    _readers[spec] = backend_of(spec.device).scalar_reader(spec.dtype) if is_scalar else None
    return _readers[spec]


def with_scalar_reader(item: F) -> F:
    """Let `item` read straight from the tensor's address, where its back end can."""

    def call(self: Tensor) -> Any:
        value = _read(self) if isinstance(self, TensorBase) else None
        return item(self) if value is None else value

    return cast(F, functools.update_wrapper(call, item))


def _read(x: Tensor) -> Any:
    state = current_thread()
    has_modes = len(state.stack) > (state.deferral is not None)  # a deferral has no say in a read
    if x._is_wrapper or live_exports or observers or has_modes or state.builder is not None:
        return None
    global _last_reader
    spec, read = _last_reader  # a loop reads one kind of tensor, and comparing beats hashing
    if spec is not x._spec:
        read = _readers.get(x._spec) or _reader_for(x._spec)
        _last_reader = x._spec, read
    if read is None:
        return None
    if x._storage.pager is None:
        return read(address_of(x))
    held = pinned([x._storage])
    try:
        return read(address_of(x))
    finally:
        unpin(held)


def _array_layout(spec: Spec) -> tuple[Any, ...]:
    """Return what makes an array on a spec's memory, or () if that takes the general path."""
    layout = _array_layouts.get(spec)
    if layout is None:
        if len(_array_layouts) >= MAX_ENTRIES:
            _array_layouts.clear()
        layout = ()
        if spec.device is CPU and spec.numel and not (spec.immediate or is_hidden(spec)):
            strides = tuple([stride * spec.dtype.itemsize for stride in spec.strides])
            buffer_type = ctypes.c_ubyte * spec.nbytes
            layout = (buffer_type.from_address, spec.shape, spec.dtype.numpy, strides)
        _array_layouts[spec] = layout
    return layout


def plain_array(x: Tensor, is_kept: bool = False) -> Array | None:
    """Return an array on a CPU tensor's memory, or None if a mode, layout or alias needs care."""
    state = current_thread()
    if x._is_wrapper or live_exports or observers or state.stack or state.builder is not None:
        return None
    storage, layout = x._storage, _array_layout(x._spec)
    if not layout or storage.readonly or not storage.resident_address:
        return None
    if storage.mirror is not None or storage.mirrors is not None:
        return None
    if not (storage.spec is None or storage.spec is x._spec or _array_layout(storage.spec)):
        return None
    at_address, shape, dtype, strides = layout
    buffer = at_address(address_of(x))
    buffer.owner = Lease(storage) if is_kept else storage
    array: Array = _ndarray(shape, dtype, buffer, 0, strides)
    return array


def with_plain_export(numpy: F) -> F:
    """Let `numpy()` skip its checks where `plain_array` serves."""

    def call(self: Tensor, **options: Any) -> Any:
        array = None if options else _exported(self)
        return numpy(self, **options) if array is None else array

    return cast(F, functools.update_wrapper(call, numpy))


def _exported(x: Tensor) -> Array | None:
    return plain_array(x, True) if edge_of(x) is None else None


def with_known_layouts(from_numpy: F) -> F:
    """Let `from_numpy` work out the spec of a dense, writable array once for each layout."""

    def call(array: Array) -> Any:
        if type(array) is _ndarray and array.flags.carray:
            return _imported(array, from_numpy)
        return from_numpy(array)

    return cast(F, functools.update_wrapper(call, from_numpy))


def _imported(array: Any, from_numpy: Callable[[Array], Tensor]) -> Tensor:
    key = (array.dtype, array.shape, array.strides)
    specs = _array_specs.get(key)
    if specs is None:
        result = from_numpy(array)
        if len(_array_specs) >= MAX_ENTRIES:
            _array_specs.clear()
        if array.size and array.dtype.kind in "biuf" and result._storage.owner is array:
            _array_specs[key] = (result._spec.but(aligned=False), result._spec.but(aligned=True))
        return result
    address = _address_of_buffer(_buffer_of(array))
    spec = specs[1] if address % ALIGNMENT == 0 else specs[0]
    storage = new_storage(array, address, spec.nbytes, None)
    storage.shared = True
    return wrap(storage, spec)


def with_basic_indexing(getitem: F) -> F:
    """Make views by integers and slices directly, where no gradient is needed.

    The view's spec is cached without its offset, as a data set has too many for a plan each.
    """

    def call(self: Tensor, key: Any) -> Any:
        view = _sliced(self, key, getitem) if isinstance(self, TensorBase) else None
        return getitem(self, key) if view is None else view

    return cast(F, functools.update_wrapper(call, getitem))


def with_basic_assignment(setitem: F, getitem: Callable[[Tensor, Any], Tensor]) -> F:
    """Assign to the view that `with_basic_indexing` would make, so that all offsets share a plan.

    So do all numbers that need no check of their range.
    """

    def call(self: Tensor, key: Any, value: Any) -> None:
        view = _sliced(self, key, getitem) if isinstance(self, TensorBase) else None
        if view is None:
            setitem(self, key, value)
        else:
            setitem(view, ..., operand("copy_", value) if _surely_fits(view, value) else value)

    return cast(F, functools.update_wrapper(call, setitem))


def _surely_fits(x: Tensor, value: Any) -> bool:
    is_number = type(value) is float or type(value) is int
    return is_number and x._spec.dtype.is_floating_point and abs(value) <= FITS_ANY_FLOAT


def _sliced(x: Tensor, key: Any, getitem: Callable[[Tensor, Any], Tensor]) -> Tensor | None:
    state = current_thread()
    if x._is_wrapper or state.interceptor is not None or state.builder is not None:
        return None
    spec, items = x._spec, key if type(key) is tuple else (key,)
    shape, strides = spec.shape, spec.strides
    if len(items) > len(shape) or (state.grad and edge_of(x) is not None):
        return None
    node, start = _slices.root().child(spec), 0
    for axis in range(len(items)):
        item, size = items[axis], shape[axis]
        if type(item) is not int and isinstance(item, _integer):
            item = int(item)
        if type(item) is int and -size <= item < size:
            first = item if item >= 0 else item + size
            node = node.child(None)
        elif type(item) is slice and item.step is None and _is_bound(item.start, item.stop):
            first = 0 if item.start is None else _clamped(item.start, size)
            stop = size if item.stop is None else _clamped(item.stop, size)
            if stop <= first:
                return None
            node = node.child(stop - first)
        else:
            return None
        stride = strides[axis]
        start += first * stride
    if node.value is None:
        found = getitem(x, key)._spec
        node.value = (found.but(aligned=False), found.but(aligned=spec.aligned))
    specs, itemsize = node.value, spec.dtype.itemsize
    offset = start * itemsize
    return view_of(x, specs[1] if offset % ALIGNMENT == 0 else specs[0], offset)


def _is_bound(start: Any, stop: Any) -> bool:
    return (start is None or type(start) is int) and (stop is None or type(stop) is int)


def _clamped(bound: int, size: int) -> int:
    if bound >= 0:
        return bound if bound < size else size
    return bound + size if bound > -size else 0
