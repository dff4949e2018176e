"""Collation of items into a batch, and the conversion and pinning of batches."""

from __future__ import annotations

import copy
import ctypes
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from nnframe._utils.pytree import tree_map
from nnframe.core import dtypes
from nnframe.core.device import CPU
from nnframe.core.dispatch import allocate
from nnframe.core.hidden import live_exports
from nnframe.core.modes import thread
from nnframe.core.spec import row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.io.interop import as_tensor, tensor
from nnframe.ops.shape.join import stack


def _like(model: Any, parts: list[Any]) -> Any:
    """Return the parts in the model's kind of container. As in PyTorch, a tuple becomes a list."""
    if isinstance(model, MutableMapping):
        result = copy.copy(model)
        result.update(zip(model, parts))
        return result
    if isinstance(model, Mapping):
        return dict(zip(model, parts))
    return getattr(model, "_make", list)(parts)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUO"


def _copied_together(batch: Sequence[Any]) -> Tensor | None:
    """Stack plain CPU tensors of one spec without a launch for each, or else return None."""
    if (
        thread.recorder
        or live_exports
        or any(type(x) is not Tensor or x.requires_grad for x in batch)
    ):
        return None
    whole = batch[0]._spec.new((len(batch), *batch[0].shape))
    item, size = (whole.shape[1:], whole.dtype, CPU), whole.nbytes // len(batch)
    for spec in {x._spec for x in batch}:
        if (spec.shape, spec.dtype, spec.device) != item or not spec.is_dense(row_major):
            return None
    result = allocate(whole)
    start = result._storage.address
    for i, x in enumerate(batch):
        ctypes.memmove(start + i * size, x._storage.address + x._offset, size)
    return result


def _collate(batch: Sequence[Any], where: str) -> Any:
    def agree(what: str, of: Callable[[Any], Any]) -> None:
        expected = of(first)
        for i, item in enumerate(batch):
            if of(item) != expected:
                raise (ArgumentError if what == "type" else ShapeError)(
                    f"default_collate: {where} has the {what} {expected} in the first item of the "
                    f"batch, but {of(item)} in item {i}. Make the items alike, "
                    "or pass a collate_fn, such as one that calls pad_sequence."
                )

    first = batch[0]
    if any(item is None for item in batch):
        agree("type", lambda item: type(item).__name__)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor):
        if (result := _copied_together(batch)) is not None:
            return result
        agree("shape", lambda item: tuple(np.shape(item)))
        return stack(list(batch))
    if _is_numeric(first):
        agree("shape", np.shape)
        return tensor(np.array(batch))
    if isinstance(first, int | float):
        return tensor(list(batch), dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        agree("keys", set)
        parts = [_collate([item[key] for item in batch], f"{where}[{key!r}]") for key in first]
        return _like(first, parts)
    if isinstance(first, Sequence):
        agree("length", len)
        return _like(first, [_collate(x, f"{where}[{i}]") for i, x in enumerate(zip(*batch))])
    kind = f"array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    advice = "Add ToTensor() to the transform" if "Image" in kind else "Convert it"
    raise DTypeError(
        f"default_collate: {where} is of type {kind}, and not a tensor, an array of numbers, "
        f"a number, a string, or a list or dict of those. {advice}, or pass a collate_fn."
    )


def default_collate(batch: Sequence[Any]) -> Any:
    """Return one item of the same structure, whose tensors have the batch as their first dim."""
    if not len(batch):
        raise ArgumentError("default_collate: the batch is empty.")
    return _collate(batch, "item")


def _mapped(change: Callable[[Any], Any], data: Any) -> Any:
    """Apply `change` to each leaf. As in PyTorch, any mapping is opened, but no dataclass."""

    def leaf(x: Any) -> Any:
        return _like(x, _mapped(change, [*x.values()])) if isinstance(x, Mapping) else change(x)

    return tree_map(leaf, data, lambda x: not isinstance(x, list | tuple | dict), rebuild=_like)


def default_convert(data: Any) -> Any:
    """Return the item with its NumPy arrays converted to tensors."""
    return _mapped(lambda x: as_tensor(x) if _is_numeric(x) else x, data)


def pinned(batch: Any) -> Any:
    def pin(x: Any) -> Any:
        if isinstance(x, Tensor) and (x.is_cuda or x._is_wrapper):
            return x
        return x.pin_memory() if hasattr(x, "pin_memory") else x

    return _mapped(pin, batch)
