"""Joining batches into one, and cutting one in two, along the dim that counts the items."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from nnframe._utils.pytree import (
    children,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_structure,
    tree_unflatten,
    with_children,
)
from nnframe.core.device import CPU
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.io.interop import tensor
from nnframe.ops.shape.join import cat

Dims = list[int]  # for each tensor of a batch, the dim that has the items
_LIST, _HIDDEN = object(), object()  # these stand for a batch's Python values


def fit_together(column: Sequence[Tensor], dim: int) -> bool:
    """Return whether the tensors differ only along `dim`."""
    others = {x.shape[:dim] + x.shape[dim + 1 :] for x in column}
    return len(others) == 1 and all(x.ndim > dim for x in column)


def columns_of(batches: Sequence[Any]) -> list[tuple[Tensor, ...]]:
    """Return all batches' first tensors, then their second ones, and so on."""
    return list(zip(*(tree_leaves(batch, Tensor) for batch in batches)))


def joined(batches: Sequence[Any], dims: Dims) -> Any:
    """Return one batch of all the items, or None if the batches do not fit together."""
    forms = [
        [Tensor if isinstance(x, Tensor) else id(x) for x in tree_leaves(batch)]
        for batch in batches
    ]
    columns = columns_of(batches)
    is_alike = all(form == forms[0] for form in forms) and len(columns) == len(dims)
    if not is_alike or not all(map(fit_together, columns, dims)):
        return None
    return tree_unflatten(list(map(cat, columns, dims)), tree_structure(batches[0], Tensor))


def chained(column: Sequence[Any], counts: list[int]) -> Any:
    """Join one part of batches that have so many items each, and may hold them in lists."""
    first = column[0]
    if isinstance(first, Tensor):
        return cat(column)
    if type(first) in (list, tuple) and [*map(len, column)] == counts:
        return type(first)(chain(*column))
    if children(first) is not None:
        return chained_parts(column, counts)
    return first if first is None or isinstance(first, str | bool) else _HIDDEN


def chained_parts(batches: Sequence[Any], counts: list[int]) -> Any:
    """Join each of the batches' parts with `chained`."""
    parts: list[Mapping[Any, Any]] = [children(batch) or {} for batch in batches]
    columns = ([each[key] for each in parts] for key in parts[0])
    return with_children(batches[0], [chained(column, counts) for column in columns])


def on_host(output: Any) -> Any:
    """Return a model's output with its tensors, and its arrays as tensors, on the CPU."""

    def move(x: Any) -> Any:
        if isinstance(x, np.ndarray) and x.dtype.kind in "biufc":
            return tensor(x, device=CPU)
        return x.cpu() if isinstance(x, Tensor) else x

    return tree_map(move, output)


def check_joinable(outputs: Sequence[Any]) -> None:
    """Raise if joining the tensors would lose a part of the batches' outputs."""
    others = [x for x in tree_leaves(outputs) if x is not None and not isinstance(x, Tensor)]
    counts = {len(tree_leaves(x, Tensor)) for x in outputs}
    if len(outputs) > 1 and (others or len(counts) > 1):
        found = f"a {type(others[0]).__name__}" if others else f"{sorted(counts)} tensors"
        raise ArgumentError(
            "predict: the outputs must be the same number of tensors for each batch, but the "
            f"model returns {found}. Return tensors, or loop over the loader yourself."
        )


def halves(batch: Any, dims: Dims) -> list[Any]:
    """Return the batch's two halves, or none if its tensors cannot be cut alike."""
    tensors, structure = tree_flatten(batch, Tensor)
    sizes = {x.shape[dim : dim + 1] for x, dim in zip(tensors, dims)}
    if len(tensors) != len(dims) or len(sizes) != 1 or min(sizes) < (2,):
        return []
    parts = (x.tensor_split(2, dim) for x, dim in zip(tensors, dims))
    return [tree_unflatten(x, structure) for x in zip(*parts)]


def regroupings(batches: Sequence[Any], dims: Dims) -> list[tuple[Any, Sequence[Any]]]:
    """Return pairs of a batch and the smaller batches that it consists of."""
    if len(batches) > 1 and (whole := joined(batches, dims)) is not None:
        return [(whole, batches)]
    return [(batch, parts) for batch in batches if (parts := halves(batch, dims))]


def _is_list(x: Any) -> bool:
    """Return whether this is a sequence of Python's values, such as the items' names."""
    return type(x) in (list, tuple) and {*map(type, x)} in ({str}, {int}, {float})


def _bare(batch: Any, dims: Dims) -> tuple[Any, list[Any]]:
    """Take out the lists that have an entry for each item, and hide what else may count them."""
    sizes = {x.shape[dim : dim + 1] for x, dim in zip(tree_leaves(batch, Tensor), dims)}
    lists = []

    def bare(x: Any) -> Any:
        if _is_list(x) and sizes == {(len(x),)}:
            lists.append(x)
            return _LIST
        return x if x is None or isinstance(x, Tensor | str | bool) else _HIDDEN

    return tree_map(bare, batch, is_leaf=_is_list), lists


def _with_lists(bare: Any, lists: Iterable[Any]) -> Any:
    rest = iter(lists)
    return tree_map(lambda x: next(rest) if x is _LIST else x, bare)


def for_a_step(batches: Sequence[Any], dims: Dims) -> tuple[Any, list[Any]] | None:
    """Return a batch and the smaller ones that it consists of, with Python's values too.

    A value that cannot be joined or cut is hidden, so that a step which reads it raises.
    """
    bare, lists = zip(*(_bare(batch, dims) for batch in batches))
    if len(batches) > 1 and (whole := joined(bare, dims)) is not None:
        longer = (type(column[0])(chain(*column)) for column in zip(*lists))
        return _with_lists(whole, longer), list(map(_with_lists, bare, lists))
    for batch, own in reversed(list(zip(bare, lists))):
        if parts := halves(batch, dims):
            cut = [x[: (len(x) + 1) // 2] for x in own], [x[(len(x) + 1) // 2 :] for x in own]
            return _with_lists(batch, own), list(map(_with_lists, parts, cut))
    return None
