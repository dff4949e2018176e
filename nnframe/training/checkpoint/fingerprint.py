"""A short description of a loader's data and split, which is the same in each process.

It covers the indices of subsets and samplers, the tables behind them, and a few items of a user's
own data set. It leaves out the batch size, the shuffling, and the random parts of an item.
"""

from __future__ import annotations

import copy
import math
import os
import random
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypedDict

import numpy as np

from nnframe._utils.pytree import tree_leaves
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.ops.random import Generator, manual_seed
from nnframe.training.checkpoint.rng_state import RngState
from nnframe.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
)

MAX_ELEMENTS = 1 << 16  # of a larger table, evenly spaced rows are read
MAX_ENTRIES = 32  # likewise of a list of batches or items
MAX_DEPTH = 8
ITEMS = 12  # that are fetched, twice, from a user's data set
TOLERANCE = 1e-5  # preprocessing may round differently on another machine
_SETTINGS = (str, os.PathLike, int, float, set, frozenset)
_PASSING = ("cache", "seed", "epoch", "batch_size", "shuffle", "worker")  # in attributes' names


class Sketch(TypedDict):
    code: int  # a checksum of all that must be exactly the same
    floats: list[list[float]]  # a projection and the norm of each table of floats


class Fingerprint(TypedDict):
    tables: Sketch
    items: list[list[Sketch] | None]  # for each part of an item; None if that part is random


def _spaced(length: int, most: int) -> range:
    return range(0, length, max(1, math.ceil(length / max(most, 1))))


@cache
def _direction() -> Array:
    return np.random.RandomState(0).uniform(-1, 1, MAX_ELEMENTS).astype(np.float32)


def _is_dataset(value: Any) -> bool:
    """Whether it is an object that gives items, and is no plain container or table."""
    if isinstance(value, Sequence | Mapping | type) or hasattr(value, "shape"):
        return False
    return isinstance(value, Dataset) or (
        hasattr(value, "__getitem__") and hasattr(value, "__len__") and not callable(value)
    )


def _indices_in(sampler: Any, dataset: Any, depth: int = 0) -> list[Array]:
    """Return the lists of indices that a sampler draws from, sorted, as it may shuffle them."""
    is_one_ranks = getattr(sampler, "num_replicas", 1) > 1
    if sampler is dataset or is_one_ranks or depth > 3:
        return []
    if isinstance(sampler, WeightedRandomSampler):
        drawn = sampler.weights.numpy(force=True) > 0
        return [] if drawn.all() else [np.flatnonzero(drawn)]
    if isinstance(sampler, Tensor | np.ndarray):
        array = sampler.numpy(force=True) if isinstance(sampler, Tensor) else sampler
        return [np.sort(array, axis=None)] if array.dtype.kind in "iu" else []
    if isinstance(sampler, list | tuple | range):
        if all(isinstance(x, int | np.integer) for x in sampler):
            return [np.sort(np.array(sampler, np.int64))] if sampler else []
        batches = [x for batch in sampler for x in _indices_in(batch, dataset, depth + 1)]
        return [np.sort(np.concatenate(batches))] if batches else []
    if not hasattr(sampler, "__iter__") or _is_dataset(sampler):
        return []
    named = sorted(getattr(sampler, "__dict__", {}).items())
    lasting = (x for name, x in named if not any(word in name for word in _PASSING))
    return [x for value in lasting for x in _indices_in(value, dataset, depth + 1)]


class _Reader:
    def __init__(self) -> None:
        self.sketch = Sketch(code=0, floats=[])
        self.has_users_items = False

    def _add(self, *values: object) -> None:
        self.sketch["code"] = zlib.crc32(ascii(values).encode(), self.sketch["code"])

    def read(self, value: Any, depth: int = 0) -> Sketch:
        if depth > MAX_DEPTH:
            pass
        elif isinstance(value, str | os.PathLike):  # the folder of the data may have moved
            self._add(os.path.basename(value))
        elif isinstance(value, int | bytes):
            self._add(value)
        elif isinstance(value, Tensor | float) or hasattr(value, "__array_interface__"):
            self._read_table(value)
        elif hasattr(value, "to_numpy"):
            self._read_table(value.to_numpy())
        elif isinstance(value, Mapping):
            self._read_all([value[key] for key in sorted(value, key=str)[:MAX_ENTRIES]], depth)
        elif isinstance(value, list | tuple | range):
            self._read_all(value, depth)
        elif isinstance(value, set | frozenset):
            self._read_all(sorted(value, key=str), depth)
        elif isinstance(value, DataLoader):
            sampler = value.sampler if value.batch_sampler is None else value.batch_sampler
            found = _indices_in(sampler, value.dataset)
            self._read_all([value.dataset, np.concatenate(found) if found else None], depth)
        elif type(value) is Subset:
            self._read_all([value.dataset, value.indices], depth)
        elif type(value) is ConcatDataset:
            self._read_all(value.datasets, depth)
        elif type(value) is TensorDataset:
            self._read_all(value.tensors, depth)
        elif _is_dataset(value) or hasattr(value, "__iter__"):
            self._read_attributes(value, depth)
        return self.sketch

    def _read_all(self, values: Sequence[Any], depth: int) -> None:
        if len(kinds := set(map(type, values))) == 1 and kinds <= {int, float, np.int64}:
            return self._read_table(np.asarray(values))
        self._add(len(values))
        for i in _spaced(len(values), MAX_ENTRIES):
            self.read(values[i], depth + 1)

    def _read_table(self, table: Any) -> None:
        table = table if isinstance(table, Tensor) else np.asarray(table)
        self._add(shape := tuple(table.shape))
        if isinstance(table, Tensor) and (table.is_sparse or table.is_sparse_csr):
            return self._read_table(table.values())
        if math.prod(shape) > MAX_ELEMENTS:
            table = table[:: _spaced(shape[0], MAX_ELEMENTS // math.prod(shape[1:])).step]
        array = (table.numpy(force=True) if isinstance(table, Tensor) else table).ravel()
        if array.dtype.kind in "OUS":
            for i in _spaced(len(array), 4096):
                self.read(array[i], MAX_DEPTH)
        elif array.dtype.kind in "biumM":
            self._add(zlib.crc32(array.astype("<i8").tobytes()))
        elif array.dtype.names is None:
            x = array[:MAX_ELEMENTS].real.astype(np.float64)
            x[~np.isfinite(x)] = 1
            x = np.copysign(np.sqrt(np.abs(x)), x)  # so that a large column hides no small one
            sums = (x * _direction()[: len(x)]).sum(), np.sqrt(np.square(x).sum())
            self.sketch["floats"].append([float(value) for value in sums])

    def _read_attributes(self, owner: Any, depth: int) -> None:
        """Read what a user's class wraps, and its tables that have a row for each item."""
        has_items = _is_dataset(owner) and not isinstance(owner, IterableDataset)
        self.has_users_items |= has_items
        length = len(owner) if has_items and hasattr(owner, "__len__") else None
        self._add(length)
        for name, value in sorted(getattr(owner, "__dict__", {}).items()):
            if "split" not in name and any(word in name for word in _PASSING):
                continue
            if _is_dataset(value) or isinstance(value, DataLoader):
                matters = True
            elif isinstance(value, list | tuple | range):
                matters = length in (None, len(value)) or any(map(_is_dataset, value[:1]))
                matters &= not any(x is None for x in value)  # it is filled as items are fetched
            elif isinstance(shape := getattr(value, "shape", None), tuple):
                matters = length is None or shape[:1] == (length,)
            else:  # a stream cannot be sampled, so its settings stand for it
                matters = not has_items and isinstance(value, _SETTINGS)
            if matters:
                self.read(value, depth + 1)


def _stand_in(dataset: Any, depth: int = 0) -> Any:
    """Return a shallow copy, so that a fetch opens no file and draws no number for the original."""
    if type(dataset) is list and dataset and _is_dataset(dataset[0]):
        return [_stand_in(x, depth + 1) for x in dataset]
    if isinstance(dataset, random.Random | np.random.Generator | np.random.RandomState):
        return copy.deepcopy(dataset)
    if isinstance(dataset, Generator):
        return Generator(dataset.device).set_state(dataset.get_state())
    if depth > MAX_DEPTH or not _is_dataset(dataset) or not hasattr(dataset, "__dict__"):
        return dataset
    if hasattr(dataset, "__del__") or hasattr(dataset, "close"):
        return dataset  # a copy would close what it shares
    twin = object.__new__(type(dataset))
    vars(twin).update({key: _stand_in(x, depth + 1) for key, x in vars(dataset).items()})
    return twin


def _items(dataset: Any) -> list[list[Sketch] | None]:
    """Fetch a few items under two seeds, and sketch the parts that come out the same."""
    dataset, before, draws = _stand_in(dataset), RngState().state_dict(), []
    try:
        for seed in range(2):
            for reseed in manual_seed, np.random.seed, random.seed:
                reseed(seed)
            items = [tree_leaves(dataset[i]) for i in _spaced(len(dataset), ITEMS)]
            draws.append([[_Reader().read(x) for x in part] for part in zip(*items)])
    except Exception:  # it may need a worker or its sampler's keys; the loader reports real faults
        return []
    finally:
        RngState().load_state_dict(before)
    return [first if first == second else None for first, second in zip(*draws)]


def fingerprint(loader: Any) -> Fingerprint:
    tables = (reader := _Reader()).read(loader)
    has_items = reader.has_users_items and isinstance(loader, DataLoader)
    return Fingerprint(tables=tables, items=_items(loader.dataset) if has_items else [])


def _agree(a: Sketch, b: Sketch) -> bool:
    return a["code"] == b["code"] and all(
        abs(x - y) <= TOLERANCE * norm for (x, norm), (y, _) in zip(a["floats"], b["floats"])
    )


def same_data(a: Fingerprint, b: Fingerprint) -> bool:
    """One item may differ, as a rare augmentation can pass for a fixed part."""
    parts = [(x, y) for x, y in zip(a["items"], b["items"]) if x and y]
    return _agree(a["tables"], b["tables"]) and all(
        sum(not _agree(*pair) for pair in zip(x, y)) <= (len(x) > 2) for x, y in parts
    )
