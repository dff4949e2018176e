"""`pickle` and `copy` of tensors. Views of one storage stay views of one storage.

Only a tensor's own elements are copied, so a slice neither costs nor gives away the rest.
"""

from __future__ import annotations

import copy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nnframe.core import dtypes, hidden
from nnframe.core.device import Device, resolve
from nnframe.core.dispatch import allocate
from nnframe.core.spec import ALIGNMENT, Ints, dense, dense_strides, strided
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import ArgumentError, AutogradError, FileError
from nnframe.ops.io.interop import from_numpy, host_values
from nnframe.ops.registry import export

FORMAT = 2


def _users_attributes(x: Tensor) -> dict[str, Any]:
    if not x.is_leaf:
        raise AutogradError(
            f"a tensor that is the result of {x.grad_fn} cannot be copied or pickled with its "
            "place on the tape. Call .detach() on it first."
        )
    return dict(vars(x))


def _unexpanded(x: Tensor) -> Tensor:
    """Return `x` off the tape, with the elements that `expand` repeats only once."""
    shape = tuple(n if stride else min(n, 1) for n, stride in zip(x._spec.shape, x._spec.strides))
    return wrap(x._storage, x._spec.but(shape=shape), x._offset)


def _new_storage(nbytes: int, device: Device | str) -> Storage:
    return allocate(dense((nbytes,), dtypes.uint8, resolve(device)))._storage


class _PickledStorage:
    """There is one for each storage, so pickle's memo makes its tensors share it again."""

    def __init__(self, nbytes: int, device: Device) -> None:
        self.arguments = nbytes, str(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_storage, self.arguments


_pickled: WeakKeyDictionary[Storage, _PickledStorage] = WeakKeyDictionary()


def _word(dtype: dtypes.DType) -> str:
    """Name the unit within which byte order counts: a number, or a part of a complex one."""
    return f"u{dtype.to_real().itemsize}"


def reduce(self: Tensor) -> tuple[Any, ...]:
    """Pickle the values as little-endian bytes in C order, whatever their layout in memory."""
    attributes = _users_attributes(self)
    x = self if hidden.logical_place(self) else self.detach().clone()
    storage, offset = hidden.logical_place(x) or (x._storage, 0)
    nbytes = hidden.logical_spec(storage.spec, 0).nbytes if storage.spec else storage.nbytes
    memory = _pickled.setdefault(storage, _PickledStorage(nbytes, x.device))
    words = host_values("pickle", _unexpanded(x)).ravel().view(_word(x.dtype))
    data = words.astype(words.dtype.newbyteorder("<"), copy=False).tobytes()
    layout = (x.dtype.name, tuple(x.shape), memory, x._spec.logical_strides, offset)
    return restore, (FORMAT, type(self), *layout, self.requires_grad, data), attributes


def _from_format_1(cls: type, name: str, shape: Ints, device: str, *rest: Any) -> tuple[Any, ...]:
    return cls, name, shape, _new_storage(len(rest[-1]), device), dense_strides(shape), 0, *rest


def restore(version: int, *fields: Any) -> Tensor:
    """Rebuild a pickled tensor. Stored pickles name this function and `_new_storage`."""
    if version > FORMAT:
        raise ArgumentError(
            f"this tensor was pickled in format {version}. Upgrade nnframe to read it."
        )
    fields = _from_format_1(*fields) if version == 1 else fields
    cls, name, shape, storage, strides, offset, requires_grad, data = fields
    dtype = dtypes.by_name(name)
    spec = strided(shape, strides, strides, dtype, storage.spec.device, offset % ALIGNMENT == 0)
    if min((offset, *strides)) < 0 or (spec.numel and offset + spec.nbytes > storage.nbytes):
        raise FileError(f"a pickled {spec} tensor lies outside its storage: the data is damaged.")
    result = wrap(storage, spec, offset, cls)
    words = np.frombuffer(data, f"<{_word(dtype)}").astype(_word(dtype), copy=False)
    own = _unexpanded(result)
    own.copy_(from_numpy(words.view(dtype.numpy).reshape(own.shape)))
    return result.requires_grad_(requires_grad)


def _copied(x: Tensor, memo: dict[Any, Any], cls: type[Tensor] = Tensor) -> Tensor:
    """Return `x` on this copy's counterpart of its storage, in the same layout."""
    storage = x._storage
    if storage not in memo:
        memo[storage] = twin = _new_storage(storage.nbytes, x.device)
        if storage.spec is not None:  # a placeholder needs one
            twin.spec = storage.spec
        if tie := storage.mirror:
            copy = hidden.whole(twin).copy_(hidden.whole(storage).detach())
            hidden.mirror(_copied(tie.source, memo), copy, tie.is_view)
    spec = x._spec.but(aligned=x._offset % ALIGNMENT == 0)
    result = wrap(memo[storage], spec, x._offset, cls)
    _unexpanded(result).copy_(_unexpanded(x))
    return result


@export(name="__copy__", only="Tensor", cached=False)
def _shallow_copy(self: Tensor) -> Tensor:
    """Return a new leaf on the same memory, with the same attributes."""
    result = wrap(self._storage, self._spec, self._offset, type(self))
    vars(result).update(vars(self))
    return result.requires_grad_(self.requires_grad)


def deepcopy(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    return deep_copied(self, memo, with_grad=True)


def deep_copied(self: Tensor, memo: dict[Any, Any], *, with_grad: bool) -> Tensor:
    attributes = _users_attributes(self)
    result = memo[id(self)] = _copied(self, memo, type(self)).requires_grad_(self.requires_grad)
    if with_grad and (grad := self.grad) is not None:
        result.grad = grad.detach().clone() if grad._is_wrapper else _copied(grad, memo)
    vars(result).update(copy.deepcopy(attributes, memo))
    return result
