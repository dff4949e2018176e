"""What a loader yields: its size, its way to the device, and its inputs and target."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnframe._utils.pytree import children, tree_leaves, tree_map
from nnframe.core.device import Device
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.modules.module import Module
from nnframe.ops.io.interop import as_tensor
from nnframe.utils.data import Dataset, IterableDataset

TARGET_KEYS = ("target", "targets", "label", "labels", "y")
_OWN_STEP = "For another form, pass Trainer(step=...)."


def check_loader(loader: Any) -> None:
    are_items = isinstance(loader, Dataset) and not isinstance(loader, IterableDataset)
    are_columns = isinstance(loader, tuple) and all(hasattr(x, "shape") for x in loader)
    if are_items or are_columns or hasattr(loader, "shape") or not isinstance(loader, Iterable):
        raise DTypeError(
            f"Trainer: expected a loader of batches, not a {type(loader).__name__}. "
            "Use DataLoader(dataset, batch_size=...); tensors make a TensorDataset(x, y) first."
        )


def moved(batch: Any, device: Device) -> Any:
    """Return the batch with its tensors and arrays on the device. Any object with `to` moves."""
    if type(batch) is list and {*map(type, batch)} == {Tensor}:  # the usual batch, in fewer calls
        return [x if x.device is device else x.to(device, non_blocking=True) for x in batch]

    def move(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x if x.device is device else x.to(device, non_blocking=True)
        if isinstance(x, np.ndarray):
            return as_tensor(x, device=device)
        if hasattr(x, "to"):
            return x.to(device)
        return moved(dict(x), device) if isinstance(x, Mapping) else x

    return tree_map(move, batch, is_leaf=lambda x: hasattr(x, "to"))


def _target(batch: Any) -> Tensor | None:
    """Return a batch's target, or else its last tensor."""
    if type(batch) in (list, tuple) and batch and type(last := batch[-1]) is Tensor and last.ndim:
        return last
    if isinstance(batch, dict):
        batch = [batch, [batch.get(key) for key in TARGET_KEYS]]
    return next((x for x in reversed(tree_leaves(batch, Tensor)) if x.ndim), None)


def size(batch: Any) -> int:
    if (target := _target(batch)) is None:
        raise DTypeError(
            f"Trainer: a batch must hold a tensor with a length, unlike {batch!r:.60}."
        )
    return len(target)


def items(batch: Any) -> int:
    """Count the target's elements, which holds whichever of its dims is the batch's."""
    return size(batch) if (target := _target(batch)) is None else target.numel()


def may_list_items(x: Any) -> bool:
    """Return whether this is a list or a tuple whose entries hold the same kinds of tensors."""
    entries = x if type(x) in (list, tuple) else ()
    forms = {tuple((t.ndim, t.dtype) for t in tree_leaves(entry, Tensor)) for entry in entries}
    return len(forms) == 1 and forms != {()}


def list_length(batch: Any) -> int:
    """Return the length of the batch's lists of tensors, or 0 if they have no one length."""
    lengths = {len(x) for x in (children(batch) or {}).values() if may_list_items(x)}
    return lengths.pop() if len(lengths) == 1 else 0


def has_two_leading_dims(batch: Any) -> bool:
    """Return whether the shapes allow the items to lie along dim 1 of the first tensor."""
    shapes = [x.shape[:2] for x in tree_leaves(batch, Tensor) if x.ndim]
    return bool(shapes) and len(shapes[0]) == 2 and all(shapes[0][1] in x for x in shapes)


def call(model: Module, inputs: Any) -> Any:
    return model(**inputs) if isinstance(inputs, dict) else model(*inputs)


def split(batch: Any) -> tuple[Any, Any]:
    """Return the inputs for `call`, and the target."""
    if isinstance(batch, dict):
        if len(keys := [key for key in batch if key in TARGET_KEYS]) != 1:
            raise ArgumentError(
                f"Trainer: one key of a batch must be among {TARGET_KEYS}, "
                f"but its keys are {list(batch)}. {_OWN_STEP}"
            )
        return _without_target(batch), batch[keys[0]]
    if not isinstance(batch, list | tuple) or len(batch) < 2:
        raise ArgumentError(
            f"Trainer: a batch must be (input, ..., target), but this one has one part. {_OWN_STEP}"
        )
    return batch[:-1], batch[-1]


def _without_target(batch: dict[str, Any]) -> Any:
    inputs = {key: x for key, x in batch.items() if key not in TARGET_KEYS}
    return list(inputs.values()) if len(inputs) == 1 else inputs


def inputs_only(model: Module, batch: Any, targets: bool | None) -> Any:
    """Return the inputs of a batch that may end with a target, as the model's signature tells."""
    if isinstance(batch, dict):
        return batch if targets is False else _without_target(batch)
    parts = batch if type(batch) in (list, tuple) else [batch]
    if targets is None:
        targets = len(parts) > 1 and takes(model.forward, len(parts) - 1)
        if targets and takes(model.forward, len(parts)):
            raise ArgumentError(
                f"predict: the last of a batch's {len(parts)} parts could be a target or an input "
                f"of {type(model).__name__}. Pass targets=True or targets=False."
            )
    return parts[:-1] if targets else parts


def takes(function: Any, count: int) -> bool:
    """Return whether the function can be called with this many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in function may have no signature
        pass
    return True
