"""The memory that a tensor and all its views share."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from nnframe.core import edits
from nnframe.core.spec import Spec

if TYPE_CHECKING:
    from weakref import WeakSet

    from numpy.typing import NDArray

    from nnframe.core.hidden import Mirror

    Array = NDArray[Any]
else:
    Array = np.ndarray


class Storage:
    """`address` is read afresh at each launch; nothing else keeps a pointer."""

    version = 0  # counts writes, so that the tape notices a change to what it saved
    born = 0  # the tape's serial number when it was made, where a checkpoint may need to know
    generation = 0  # counts changes to its tensors that a trace cannot follow
    trainable = False  # what requires_grad was last set to, on any of its tensors
    literal: bytes | None = None  # the values, if a traced function made it from Python's
    readonly = False  # borrowed from an array that may not be written
    shared = False  # exported or imported, so it can change behind our back
    addressed = False  # `data_ptr()` has given it away, so a write may leave `version` as it is
    pinned = False  # page-locked host memory
    claimed = False  # someone else may hold it, so backward must not hand it out as a `.grad`
    mirror: Mirror | None = None  # set if this is a copy that stands in for a view
    mirrors: WeakSet[Storage] | None = None  # the copies that stand in for views of this
    export: Storage | None = None  # the copy in logical order that other libraries were given

    def __init__(self, owner: object, address: int, nbytes: int, spec: Spec | None = None) -> None:
        self.spec = spec  # of the tensor that it was allocated for, which relates the two orders
        self.owner = owner
        self.address = address
        self.nbytes = nbytes

    def rebind(self) -> None:
        self.generation += 1
        edits.note()


def host_array(owner: object, address: int, spec: Spec, readonly: bool = False) -> Array:
    """Host memory as a NumPy array that keeps `owner` alive."""
    if spec.numel == 0:
        return np.empty(spec.shape, spec.dtype.numpy)
    layout = {"data": (address, readonly), "shape": (spec.nbytes,), "typestr": "|u1", "version": 3}
    raw = np.asarray(SimpleNamespace(owner=owner, __array_interface__=layout))
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype.numpy, raw, strides=strides)
