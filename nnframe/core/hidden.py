"""Mirrors and exports, which keep a tensor's physical layout from showing.

A storage may hold its elements in another order than the logical one that PyTorch would use. Two
things cannot be expressed on such memory, and each is served by a copy that is kept coherent:

- A view that the real strides do not allow is taken on a *mirror*. A write to either side is
  repeated on the other, on the tape too.
- Other libraries get an *export*, a copy of the whole storage in the logical order. They may write
  it at any time, so each launch first fetches the rows that it touches, and stores those it wrote.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from nnframe.core.primitives import COPY
from nnframe.core.runtime.backend import backend_of
from nnframe.core.runtime.plan import plan_for
from nnframe.core.spec import ALIGNMENT, Spec, same_strides
from nnframe.core.storage import Storage, pinned, unpin
from nnframe.core.tensor import Tensor, wrap


class Mirror(NamedTuple):
    """Ties a copy to the tensor that it was made from."""

    source: Tensor
    copy: weakref.ref[Tensor]
    is_view: bool  # False for a view that PyTorch refuses, which no export can express


live_mirrors: weakref.WeakSet[Storage] = weakref.WeakSet()
live_exports: dict[int, weakref.ref[Storage]] = {}  # while this is empty, a launch checks nothing


def mirror(source: Tensor, copy: Tensor, is_view: bool = True) -> Tensor:
    """Tie `copy`, which fills a storage of its own, to `source`."""
    storage, own = source._storage, source.detach()  # a handle that nobody else can rebind
    own._edge, own._base = source._current_edge(), source if source._base is None else source._base
    own._base_edge = own._base._edge
    copy._storage.mirror = Mirror(own, weakref.ref(copy), is_view)
    if storage.mirrors is None:
        storage.mirrors = weakref.WeakSet()
    storage.mirrors.add(copy._storage)
    live_mirrors.add(copy._storage)
    return copy


def untie(copy: Storage) -> None:
    if copy.mirror and (others := copy.mirror.source._storage.mirrors):
        others.discard(copy)
    copy.mirror = None
    live_mirrors.discard(copy)


def whole(storage: Storage) -> Tensor:
    """Return the tensor that the storage was allocated for."""
    assert storage.spec is not None
    copy = storage.mirror and storage.mirror.copy()
    is_intact = copy is not None and copy._storage is storage and copy._spec is storage.spec
    return copy if is_intact else wrap(storage, storage.spec)  # type: ignore[return-value]


def origin(storage: Storage) -> Storage:
    """Return the storage that a mirror stands for, or else the storage itself."""
    return origin(storage.mirror.source._storage) if storage.mirror else storage


@lru_cache(maxsize=1 << 12)
def is_hidden(spec: Spec | None) -> bool:
    return spec is not None and not same_strides(spec.shape, spec.strides, spec.logical_strides)


def _logical_offset(storage: Storage, offset: int) -> int:
    if (root := storage.spec) is None or not is_hidden(root):
        return offset
    left, result = offset // root.dtype.itemsize, 0
    for axis in root.order:
        if root.shape[axis] > 1:
            index, left = divmod(left, root.strides[axis])
            result += index * root.logical_strides[axis]
    return result * root.dtype.itemsize


def logical_place(x: Tensor) -> tuple[Storage, int] | None:
    """Return the storage and the byte offset that PyTorch's tensor would have.

    A view that PyTorch refuses has none.
    """
    storage, spec, size = x._storage, x._spec, x._spec.dtype.itemsize
    start = _logical_offset(storage, x._offset)
    for n, real, logical in (
        zip(spec.shape, spec.strides, spec.logical_strides) if spec.numel else ()
    ):
        for k in {min(1, n - 1), n - 1}:
            if _logical_offset(storage, x._offset + k * real * size) != start + k * logical * size:
                return None
    if storage.mirror is None:
        return storage, start
    outer = logical_place(storage.mirror.source) if storage.mirror.is_view else None
    return outer and (outer[0], outer[1] + start)


def logical_spec(spec: Spec, offset: int) -> Spec:
    return spec.but(strides=spec.logical_strides, aligned=offset % ALIGNMENT == 0)


def exported(x: Tensor) -> Tensor | None:
    """Return `x` on memory that has the strides which it reports, if there can be any."""
    if (place := logical_place(x)) is None:
        return None
    storage, offset = place
    if (root := storage.spec) is None or not is_hidden(root):
        return x
    if storage.export is None:
        spec = logical_spec(root, 0)
        export = backend_of(root.device).new_storage(spec)
        copy_unseen(whole(export), whole(storage))
        export.shared = storage.shared = True
        key, storage.export = id(storage), export
        live_exports[key] = weakref.ref(storage, lambda _: live_exports.pop(key, None))
    return wrap(storage.export, logical_spec(x._spec, offset), offset)


def in_export(x: Tensor) -> Tensor:
    """Return the same elements in their export, if they have one."""
    return theirs if origin(x._storage).export and (theirs := exported(x)) is not None else x


def copy_unseen(target: Tensor, source: Tensor) -> None:
    """Launch a copy directly, as it counts as no write and no mode may see it."""
    into, spec = (x._spec.but(dtype=x.dtype.signed) for x in (target, source))
    plan = plan_for(COPY, (into.dtype, None), into, spec)
    storages = pinned([source._storage, target._storage])
    try:
        plan.kernel.launch(*[x._storage.address + x._offset for x in (source, target)])
    finally:
        unpin(storages)


def _rows_around(x: Tensor) -> Tensor:
    """Return the rows of its storage that `x` touches."""
    root = whole(x._storage)._spec
    if root.ndim == 0 or root.shape[0] == 1 or root.order[0] != 0:
        return wrap(x._storage, root)
    step = root.strides[0] * root.dtype.itemsize
    first, last = x._offset // step, (x._offset + x._spec.nbytes - 1) // step
    shape, offset = (last + 1 - first, *root.shape[1:]), first * step
    return wrap(x._storage, root.but(shape=shape, aligned=offset % ALIGNMENT == 0), offset)


def _exported_rows(tensors: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    rows = (_rows_around(x) for x in tensors if origin(x._storage).export and x._spec.numel)
    return [(own, theirs) for own in rows if (theirs := exported(own)) is not None]


def fetch(tensors: Iterable[Tensor]) -> None:
    """Update these tensors with what other libraries may have written to their exports."""
    for own, theirs in _exported_rows(tensors):
        copy_unseen(own, theirs)


def store(tensors: Iterable[Tensor]) -> None:
    """Copy what a launch wrote to these tensors into their exports."""
    for own, theirs in _exported_rows(tensors):
        copy_unseen(theirs, own)
