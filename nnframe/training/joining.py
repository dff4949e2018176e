"""Joining batches into one, and cutting one in two, along the dim that counts the items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from nnframe._utils.pytree import tree_flatten, tree_leaves, tree_structure, tree_unflatten
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.modules.module import Module
from nnframe.ops.shape.join import cat
from nnframe.utils.data import DataLoader, default_collate

# Whether the items are known to lie along dim 0, presumably do, or may well lie along dim 1.
Layout = Literal["batch first", "presumed", "either"]


def is_time_major(model: Module) -> bool:
    """Return whether some layer, such as a default LSTM, takes the batch's items along dim 1."""
    return any(getattr(layer, "batch_first", None) is False for layer in model.modules())


def layout_of(model: Module, loader: Any) -> Layout:
    if isinstance(loader, DataLoader) and loader._batches and loader.collate_fn is default_collate:
        return "batch first"
    return "either" if is_time_major(model) else "presumed"


def _fit(column: Sequence[Tensor], dim: int) -> bool:
    """Return whether the tensors differ only along `dim`."""
    others = {x.shape[:dim] + x.shape[dim + 1 :] for x in column}
    return len(others) == 1 and all(x.ndim > dim for x in column)


def _columns(batches: Sequence[Any]) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tree_leaves(batch, Tensor) for batch in batches)))


def item_dims(batches: Sequence[Any], layout: Layout) -> list[int]:
    """Return the dims along which these batches may have their items."""
    columns = _columns(batches)
    ranks = [column[0].ndim for column in columns]
    if layout == "batch first" or min(ranks, default=0) < 2:
        return [0]
    is_ragged = not all(_fit(column, 0) for column in columns)
    return [0, 1] if is_ragged or (layout == "either" and max(ranks) > 2) else [0]


def joined(batches: Sequence[Any], dim: int) -> Any:
    """Return one batch of all the items, or None if the batches do not fit together."""
    forms = [
        [Tensor if isinstance(x, Tensor) else id(x) for x in tree_leaves(batch)]
        for batch in batches
    ]
    columns = _columns(batches)
    if any(form != forms[0] for form in forms) or not all(_fit(x, dim) for x in columns):
        return None
    return tree_unflatten([cat(x, dim) for x in columns], tree_structure(batches[0], Tensor))


def halves(batch: Any, dim: int) -> list[Any]:
    """Return the batch's two halves, or none if its tensors cannot be cut alike."""
    tensors, structure = tree_flatten(batch, Tensor)
    if len(sizes := {x.shape[dim : dim + 1] for x in tensors}) != 1 or min(sizes) < (2,):
        return []
    return [tree_unflatten(x, structure) for x in zip(*(x.tensor_split(2, dim) for x in tensors))]


def regroupings(batches: Sequence[Any], dim: int) -> list[tuple[Any, Sequence[Any]]]:
    """Return pairs of a batch and the smaller batches that it consists of."""
    if len(batches) > 1 and (whole := joined(batches, dim)) is not None:
        return [(whole, batches)]
    return [(batch, parts) for batch in batches if (parts := halves(batch, dim))]


def output_dim(column: Sequence[Tensor], inputs: Sequence[Any], model: Module, loader: Any) -> int:
    """Return the dim that has the items in one of a model's outputs, given its inputs' shapes."""
    counts: list[int] | None = None
    if layout_of(model, loader) == "batch first":
        counts = [shape[0] for shape in inputs if shape]
    elif isinstance(loader, DataLoader) and loader.batch_size and not loader._is_stream():
        size, total = loader.batch_size, len(loader.sampler)
        counts = [min(size, total - i * size) for i in range(len(column))]
    is_sequence = counts is None and all(x.shape == shape[:2] for x, shape in zip(column, inputs))
    fitting = [dim for dim in (0, 1) if _fit(column, dim)]
    matching = [dim for dim in fitting if [x.shape[dim] for x in column] == counts]
    if len(matching) == 1:
        return matching[0]
    may_be_time = (
        is_time_major(model) and column[0].ndim > 1 and (column[0].ndim > 2 or is_sequence)
    )
    if len(column) == 1 or (0 in fitting and not may_be_time):
        return 0
    raise ArgumentError(
        f"predict: outputs of the shapes {sorted({tuple(x.shape) for x in column})[:3]} do not "
        "tell which dim has the items. Pass dim=0, or dim=1 where time comes first. The other "
        "dims must be the same in all batches."
    )
