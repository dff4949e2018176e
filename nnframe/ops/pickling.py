"""`pickle` and `copy.deepcopy` of tensors."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import ArgumentError, AutogradError
from nnframe.ops.interop import tensor

FORMAT = 1
_OWN = ("_storage", "_spec", "_offset", "_edge", "_base", "_base_edge", "_grad")


def _rebuilt(cls: type[Tensor], data: Tensor, requires_grad: bool) -> Tensor:
    return wrap(data._storage, data._spec, data._offset, cls).requires_grad_(requires_grad)


def _users_attributes(x: Tensor) -> dict[str, Any]:
    if not x.is_leaf:
        raise AutogradError(
            f"a tensor that is the result of {x.grad_fn} cannot be copied or pickled with its "
            "place on the tape. Call .detach() on it first."
        )
    return {name: value for name, value in vars(x).items() if name not in _OWN}


def reduce(self: Tensor) -> tuple[Any, ...]:
    """The values go as little-endian bytes in C order, whatever their layout here."""
    array = self.numpy(force=True).view(f"u{self.element_size()}")
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    header = (FORMAT, type(self), self.dtype.name, tuple(self.shape), str(self.device))
    return restore, (*header, self.requires_grad, data), _users_attributes(self)


def restore(version: int, *fields: Any) -> Tensor:
    """Stored pickles name this function, so it keeps its name and its module."""
    if version > FORMAT:
        raise ArgumentError(
            f"this tensor was pickled in format {version}. Upgrade nnframe to read it."
        )
    cls, name, shape, device, requires_grad, data = fields
    dtype = dtypes.by_name(name)
    words = np.frombuffer(data, f"<u{dtype.itemsize}").astype(f"u{dtype.itemsize}", copy=False)
    return _rebuilt(
        cls, tensor(words.view(dtype.numpy).reshape(shape), device=device), requires_grad
    )


def deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    attributes = _users_attributes(self)
    result = memo[id(self)] = _rebuilt(type(self), self.detach().clone(), self.requires_grad)
    result.grad = None if self.grad is None else self.grad.detach().clone()
    vars(result).update(copy.deepcopy(attributes, memo))
    return result
