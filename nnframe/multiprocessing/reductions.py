"""How `multiprocessing` pickles a tensor: as a handle to its memory, shared from then on."""

from __future__ import annotations

import resource
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

from nnframe.core import dtypes
from nnframe.core.device import CPU
from nnframe.core.spec import ALIGNMENT, Ints, strided
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import ArgumentError
from nnframe.multiprocessing import memory
from nnframe.nn.parameter import Buffer, Parameter

_strategy = "file_descriptor"


def _rebuild(
    cls: type[Tensor],
    storage: Storage,
    dtype: dtypes.DType,
    shape: Ints,
    strides: Ints,
    offset: int,
    requires_grad: bool,
) -> Tensor:
    spec = strided(shape, strides, strides, dtype, CPU, offset % ALIGNMENT == 0)
    return wrap(storage, spec, offset, cls).requires_grad_(requires_grad)


def _reduce(x: Tensor) -> Any:
    """Share a leaf on the CPU. Ordinary pickling copies or refuses any other tensor."""
    if x.device is not CPU or not x.is_leaf or not x.numel():
        return x.__reduce__()
    memory.share(x, keep_former=True)  # a queue's thread does this while the sender computes
    layout = x.dtype, tuple(x.shape), x._spec.strides, x._offset
    return _rebuild, (type(x), x._storage.owner, *layout, x.requires_grad), vars(x) or None


def install() -> None:
    for cls in Tensor, Parameter, Buffer:
        ForkingPickler.register(cls, _reduce)


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """A shared storage always holds a descriptor. "file_system" lifts the limit on their number."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise ArgumentError(
            f'the sharing strategy is "file_descriptor" or "file_system", not {new_strategy!r}.'
        )
    _strategy = new_strategy
    if new_strategy == "file_system":
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # macOS reports a limit that it does not grant
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
