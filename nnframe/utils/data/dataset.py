"""Data sets, and ways to cut and join them."""

from __future__ import annotations

import math
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from operator import attrgetter, is_, itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from nnframe.ops.random import Generator
from nnframe.sparse.tensor import SparseTensor
from nnframe.utils.data.rng_state import draw_seed

T_co = TypeVar("T_co", covariant=True)


class Table(NamedTuple):
    """A data set that lies in tensors, so that a batch is one gather from each."""

    columns: Sequence[Tensor]
    is_current: Callable[[], bool]  # whether the data set still consists of these
    rows: Array | None = None  # the row of each item, unless item i is row i
    finish: Callable[..., list[Tensor]] | None = None  # makes the batch of the gathered columns
    has_rows: Callable[[Array], bool] | None = None  # whether `rows` still holds for these items


class Dataset(Generic[T_co]):
    """Items by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __add__(self, other: Dataset[T_co]) -> Dataset[T_co]:
        return ConcatDataset([self, other])


def table_of(dataset: Any) -> Table | None:
    """Return what `_nnframe_table` gives, unless items are got in a way that it does not know."""
    kind, getters = type(dataset), ("__getitem__", "__getitems__")
    owner = next((cls for cls in kind.__mro__ if "_nnframe_table" in vars(cls)), None)
    if owner is None or not vars(dataset).keys().isdisjoint(getters):
        return None
    if any(getattr(kind, name, None) is not getattr(owner, name, None) for name in getters):
        return None
    return dataset._nnframe_table()  # type: ignore[no-any-return]


def unchanged(owner: object, *names: str) -> Callable[[], bool]:
    """Return a test of whether these attributes are still the objects that they are now."""
    read = attrgetter("__class__", *names)
    before = read(owner)
    return lambda: all(map(is_, read(owner), before))


def items_at(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    """Fetch several items. A `__getitems__` that only `__getattr__` finds is not used.

    That one belongs to a wrapped data set, and would bypass the wrapper.
    """
    name = "__getitems__"
    is_own = hasattr(type(dataset), name) or name in getattr(dataset, "__dict__", ())
    if is_own and dataset.__getitems__:
        return dataset.__getitems__(indices)  # type: ignore[no-any-return]
    return [dataset[i] for i in indices]


def are_within(indices: Array, length: int) -> bool:
    return not indices.size or bool(-length <= indices.min() and indices.max() < length)


def as_indices(values: Any) -> Array:
    """Return a sequence, array or tensor of integers as an array."""
    array = values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise DTypeError(f"indices must be integers, not {array.dtype.name}.")
    return array.astype(np.int64, copy=False)


class IterableDataset(Dataset[T_co]):
    """A stream of items. A subclass defines `__iter__`, which each worker of a loader calls."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Item i holds row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(isinstance(x, Tensor) for x in tensors):
            kinds = ", ".join(type(x).__name__ for x in tensors) or "nothing"
            raise DTypeError(f"TensorDataset: expected tensors, but got {kinds}. Use nf.tensor().")
        if len({x.shape[:1] for x in tensors}) > 1 or not tensors[0].ndim:
            raise ShapeError(
                "TensorDataset: the tensors must have one number of rows, but their shapes are "
                f"{', '.join(str(tuple(x.shape)) for x in tensors)}."
            )
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])

    def _nnframe_table(self) -> Table | None:
        columns, getters = self.tensors, (Tensor.__getitem__, SparseTensor.__getitem__)
        if type(columns) is not tuple or len({len(x) for x in columns}) != 1:
            return None
        if any(getattr(type(x), "__getitem__") not in getters for x in columns):  # noqa: B009
            return None
        return Table(columns, lambda: self.tensors is columns)


class StackDataset(Dataset[Any]):
    """Item i holds item i of each data set: in a tuple, or in a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ArgumentError("StackDataset: pass data sets either all by position or by name.")
        if len(lengths := {len(x) for x in args or kwargs.values()}) > 1:
            raise ShapeError(f"StackDataset: the data sets have the lengths {sorted(lengths)}.")
        self.datasets, self._length = args or kwargs, lengths.pop()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: x[index] for name, x in self.datasets.items()}
        return tuple(x[index] for x in self.datasets)

    def __len__(self) -> int:
        return self._length


class Subset(Dataset[T_co]):
    """The items of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int] | Tensor | Array) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):  # to a tensor, a list of tensors would be one for each axis
            rows = (self.indices[i] for i in index)
            return self.dataset[[i.tolist() if isinstance(i, Tensor) else i for i in rows]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Sequence[int]) -> list[T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[i] for i in indices]
        return items_at(self.dataset, [self.indices[i] for i in indices])

    def __len__(self) -> int:
        return len(self.indices)

    def _nnframe_table(self) -> Table | None:
        dataset, indices = self.dataset, self.indices
        if (table := table_of(dataset)) is None:
            return None
        rows, is_current, inner = as_indices(indices).copy(), table.is_current, table.has_rows
        if table.rows is not None and not are_within(rows, len(table.rows)):
            return None
        own = _unedited(indices, rows)
        return table._replace(
            rows=rows if table.rows is None else table.rows[rows],
            is_current=lambda: self.dataset is dataset and self.indices is indices and is_current(),
            has_rows=own if inner is None else lambda items: own(items) and inner(rows[items]),
        )


def _unedited(indices: Any, rows: Array) -> Callable[[Array], bool]:
    """Return a test of whether `indices` still equals `rows` at some places, at only their cost."""
    if isinstance(indices, range | tuple):
        return lambda places: True
    if isinstance(indices, Tensor) and indices.is_cuda:  # reading it would wait for the GPU
        version = indices._storage.version
        return lambda places: indices._storage.version == version
    if isinstance(indices, Tensor):
        indices = indices.numpy(force=True)  # which shares its memory
    if type(indices) is not list:
        return lambda places: (
            len(indices) == len(rows) and np.array_equal(as_indices(indices)[places], rows[places])
        )
    before = indices.copy()

    def test(places: Array) -> bool:
        read = itemgetter(0, *places.tolist())
        return len(indices) == len(before) and (not before or read(indices) == read(before))

    return test


class ConcatDataset(Dataset[T_co]):
    """Several data sets, one after the other."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(x, IterableDataset) for x in self.datasets):
            raise ArgumentError(
                "ConcatDataset: expected at least one data set with indices. "
                "ChainDataset joins IterableDatasets."
            )
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> T_co:
        if not -len(self) <= index < len(self):
            raise OutOfRangeError(f"ConcatDataset: there is no item {index} among {len(self)}.")
        index %= len(self)
        part = bisect_right(self.cumulative_sizes, index)
        item: T_co = self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]
        return item

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T_co]):
    """Several streams, one after the other."""

    def __init__(self, datasets: Iterable[IterableDataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)

    def __iter__(self) -> Iterator[T_co]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise ArgumentError(
                    f"ChainDataset: a {type(dataset).__name__} is not an IterableDataset. "
                    "ConcatDataset joins data sets with indices."
                )
        return chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(
    dataset: Dataset[T_co], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[T_co]]:
    """Subsets that do not overlap. `lengths` are counts, or fractions that add up to 1."""
    total = len(dataset)  # type: ignore[arg-type]
    counts = [int(n) for n in lengths]
    fractions = math.isclose(sum(lengths), 1)
    if fractions:
        counts = [math.floor(total * share) for share in lengths]
        for i in range(total - sum(counts)):
            counts[i % len(counts)] += 1
    are_whole = fractions or counts == list(lengths)
    if sum(counts) != total or min(lengths, default=0) < 0 or not are_whole:
        raise ArgumentError(
            f"random_split: the lengths {list(lengths)} must add up to the data set's {total}, "
            "or be fractions that add up to 1."
        )
    if fractions and 0 in counts:
        warnings.warn(f"random_split: of {total} items, a part gets none: {counts}.", stacklevel=2)
    order = np.random.default_rng(draw_seed(generator)).permutation(total).tolist()
    return [Subset(dataset, order[a:b]) for a, b in pairwise(accumulate(counts, initial=0))]
