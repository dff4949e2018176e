"""Checksums of a loader's data and split, which are the same in each process.

They cover the indices of subsets and samplers, the whole tables behind them, and a few items of a
user's own data set. They leave out the batch size, the shuffling, and the random parts of an item.
For a checkpoint they also cover all of the data on disk, and all of those items.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
import math
import os
import random
import re
import zlib
from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, NotRequired, TypedDict

import numpy as np

from nnframe._utils.pytree import tree_leaves
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.ops.io.interop import values as values_of
from nnframe.ops.random import Generator
from nnframe.training.checkpoint import contents
from nnframe.training.checkpoint.file import checksum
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

CHUNK = 1 << 22  # elements that are read at once
MAPPED = 1 << 26  # of a larger table on disk, evenly spaced rows with so many elements are read
FILE_BYTES = 1 << 20  # that are read from each end of a file
MAX_DEPTH = 8
ITEMS = 12  # that are fetched, twice, from a user's data set
RUN = 256  # items that are fetched under one seed
_SETTINGS = (str, os.PathLike, int, float, set, frozenset, Mapping)
_BOUND = (Tensor, np.ndarray, Dataset, range, str, os.PathLike, int)
_PASSING = ("cache", "seed", "epoch", "batch_size", "shuffle", "worker")  # in attributes' names


class Fingerprint(TypedDict):
    tables: int
    items: list[list[int] | None]  # for each part of an item; None if that part is random
    disk: NotRequired[int]  # of whole files and memory maps; format 2 lacks this and the next
    all_items: NotRequired[list[int | None]]  # for each part; None if no seed repeats it


def _spaced(length: int, most: int) -> range:
    return range(0, length, max(1, math.ceil(length / max(most, 1))))


def _is_dataset(value: Any) -> bool:
    """Whether it is an object that gives items, and is no plain container or table."""
    if isinstance(value, Sequence | Mapping | type) or hasattr(value, "shape"):
        return False
    return isinstance(value, Dataset) or (
        hasattr(value, "__getitem__") and hasattr(value, "__len__") and not callable(value)
    )


def _is_passing(name: Any) -> bool:
    """Whether the name is of something that may change while the data stays the same."""
    return isinstance(name, str) and "split" not in name and any(x in name for x in _PASSING)


def _is_settings(value: Any) -> bool:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_record or isinstance(value, Namespace | SimpleNamespace)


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
    lasting = (x for name, x in named if not _is_passing(name))
    return [x for value in lasting for x in _indices_in(value, dataset, depth + 1)]


def _file_code(path: str) -> int:
    with open(path, "rb") as file:
        start = file.read(FILE_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - FILE_BYTES, len(start)))
        return zlib.crc32(file.read(), zlib.crc32(start, size % 2**32))


def _are_windows(dataset: Any, length: int | None) -> bool:
    """Whether it has one table, with more rows than items, as for the windows of a long series."""
    held = getattr(dataset, "__dict__", {}).values()
    tables = [x for x in held if isinstance(x, Tensor | np.ndarray | list)]
    if len(tables) != 1 or length is None or isinstance(table := tables[0], list):
        return False
    return table.shape[:1] > (length,) and (isinstance(table, Tensor) or table.dtype.kind in "iuf")


def _bound_in(function: Any) -> list[Any]:
    """Return the tables, data sets and plain settings that a function holds or names."""
    values: list[Any] = []
    if isinstance(function, partial):
        values = [*function.args, *function.keywords.values(), *_bound_in(function.func)]
    elif isinstance(function, FunctionType) and not str(function.__module__).startswith("nnframe."):
        with suppress(ValueError):  # a variable has no value yet
            variables = inspect.getclosurevars(function)
            named = {**variables.nonlocals, **variables.globals}
            shared = (x for x in sorted(named) if not re.search("rank|device", x, re.IGNORECASE))
            values = [named[name] for name in shared if not _is_passing(name.lower())]
        values += function.__defaults__ or ()
    return [x for x in values if isinstance(x, _BOUND) and not getattr(x, "requires_grad", False)]


class _Reader:
    def __init__(self) -> None:
        self.code, self.texts = 0, list[str]()
        self.has_users_items = False
        self.may_read_items = False  # whether a user's code may take them from elsewhere
        self.sampled: list[Array] = []  # the memory maps that were not read whole
        self.sources: list[str] = []  # the texts among streams' settings
        self.functions: list[Any] = []  # that may make a stream's items or a loader's batches
        self.files: list[str] = []  # those among the attributes of other data sets

    def code_of(self, value: Any) -> int:
        """Where texts name files, the contents of a few stand for the folder, which may move."""
        self.read(value)
        paths = [text for text in self.texts if os.sep in text]
        sample = [paths[i] for i in _spaced(len(paths), ITEMS)]
        folder = ""
        if sample and all(os.path.isfile(x) and os.access(x, os.R_OK) for x in sample):
            folder = os.path.commonpath([*map(os.path.abspath, set(map(os.path.dirname, paths)))])
            self._add(*map(_file_code, sample))
        self._add(
            *(
                os.path.abspath(x).removeprefix(folder) if folder and os.sep in x else x
                for x in self.texts
            )
        )
        return self.code

    def _add(self, *values: object) -> None:
        self.code = zlib.crc32(ascii(values).encode(), self.code)

    def read(self, value: Any, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            pass
        elif isinstance(value, str | os.PathLike):
            self.texts.append(str(value))
        elif type(value) in (int, bool, float) or isinstance(value, bytes):
            self._add(value)
        elif isinstance(value, Tensor | int | float) or hasattr(value, "__array_interface__"):
            self._read_table(value)
        elif hasattr(value, "to_numpy"):
            self._read_table(value.to_numpy())
        elif isinstance(value, Mapping):
            keys = [key for key in sorted(value, key=str) if not _is_passing(key)]
            self._read_all([keys, [value[key] for key in keys]], depth - 1)
        elif isinstance(value, list | tuple | range):
            self._read_all(value, depth)
        elif isinstance(value, set | frozenset):
            self._read_all(sorted(value, key=str), depth)
        elif isinstance(value, DataLoader):
            sampler = value.sampler if value.batch_sampler is None else value.batch_sampler
            found = _indices_in(sampler, value.dataset)
            self.functions.append(value.collate_fn)
            self._read_all([value.dataset, np.concatenate(found) if found else None], depth)
        elif type(value) is Subset:
            self._read_all([value.dataset, value.indices], depth)
        elif type(value) is ConcatDataset:
            self._read_all(value.datasets, depth)
        elif type(value) is TensorDataset:
            self._read_all(value.tensors, depth)
        elif _is_dataset(value) or hasattr(value, "__iter__") or _is_settings(value):
            self._read_attributes(value, depth)

    def _read_all(self, values: Sequence[Any], depth: int) -> None:
        if isinstance(values, range) and len(values) > MAPPED:
            return self._add(values)
        if len(kinds := set(map(type, values))) == 1 and kinds <= {int, float, np.int64}:
            return self._read_table(np.asarray(values))
        self._add(len(values))
        for value in values:
            self.read(value, depth + 1)

    def _read_table(self, table: Any) -> None:
        is_mapped = isinstance(table, np.memmap)
        table = table if isinstance(table, Tensor) else np.asarray(table)
        self._add(shape := tuple(table.shape))
        if isinstance(table, Tensor) and table.is_sparse_csr:
            return self._read_all([table.crow_indices(), table.col_indices(), table.values()], 0)
        if isinstance(table, Tensor) and table.is_sparse:
            return self._read_table(table.values())
        width = max(math.prod(shape[1:]), 1)
        if is_mapped and math.prod(shape) > MAPPED:
            self.sampled.append(np.asarray(table))
            table = table[:: _spaced(shape[0], MAPPED // width).step]
        rows = max(CHUNK // width, 1)
        is_large = math.prod(shape) > CHUNK
        for part in (
            (table[i : i + rows] for i in range(0, len(table), rows)) if is_large else [table]
        ):
            array = values_of("Trainer", part.detach()) if isinstance(part, Tensor) else part
            if array.dtype.kind in "OUT":
                for entry in array.ravel().tolist():
                    self.read(entry, MAX_DEPTH - 2)
            elif not array.dtype.hasobject:
                self.code = zlib.crc32(array.tobytes(), self.code)

    def _read_attributes(self, owner: Any, depth: int) -> None:
        """Read what a user's class wraps, and its tables that have a row or more for each item."""
        has_items = _is_dataset(owner) and not isinstance(owner, IterableDataset)
        self.has_users_items |= has_items
        length = len(owner) if has_items and hasattr(owner, "__len__") else None
        self._add(length)
        if has_items and not type(owner).__getitem__.__module__.startswith("nnframe."):
            self.may_read_items |= not _are_windows(owner, length)
        for name, value in sorted(getattr(owner, "__dict__", {}).items()):
            if _is_passing(name):
                continue
            if callable(value) and not has_items:
                self.functions.append(value)
            elif isinstance(value, str | os.PathLike):
                (self.files if has_items else self.sources).append(str(value))
            if _is_dataset(value) or isinstance(value, DataLoader):
                matters = True
            elif isinstance(value, list | tuple | range):
                matters = length in (None, len(value)) or any(map(_is_dataset, value[:1]))
                matters &= not any(x is None for x in value)  # it is filled as items are fetched
            elif isinstance(shape := getattr(value, "shape", None), tuple):
                matters = length is None or shape[:1] >= (length,)
            elif has_items:  # columns by name
                matters = (
                    isinstance(value, dict)
                    and bool(value)
                    and all(getattr(x, "shape", ())[:1] == (length,) for x in value.values())
                )
            else:  # a stream cannot be sampled, so its settings stand for it
                matters = isinstance(value, _SETTINGS) or _is_settings(value)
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


def _items(dataset: Any) -> list[list[int] | None]:
    """Fetch a few items under two seeds, and check the parts that come out the same."""
    dataset, before, draws = _stand_in(dataset), RngState().state_dict(), []
    try:
        for seed in range(2):
            contents.reseed(seed)
            items = [tree_leaves(dataset[i]) for i in _spaced(len(dataset), ITEMS)]
            draws.append([[_Reader().code_of(x) for x in part] for part in zip(*items)])
    except Exception:  # it may need a worker or its sampler's keys; the loader reports real faults
        return []
    finally:
        RngState().load_state_dict(before)
    return [first if first == second else None for first, second in zip(*draws)]


class _Runs:
    """A data set whose item is the checksums of the parts of a run of another's items."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return math.ceil(len(self.indices) / RUN)

    def __getitem__(self, run: int) -> list[int]:
        contents.reseed(run)
        readers = defaultdict[int, _Reader](_Reader)
        for index in self.indices[run * RUN : (run + 1) * RUN]:
            for place, part in enumerate(tree_leaves(self.dataset[int(index)])):
                readers[place].read(part)
        return [reader.code_of(None) for reader in readers.values()]


def _all_items(loader: DataLoader[Any]) -> list[int | None]:
    """Fetch what an epoch may read, with the loader's workers, and check each part."""
    dataset, before = _stand_in(loader.dataset), RngState().state_dict()
    try:
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        listed = _indices_in(sampler, loader.dataset)
        drawn = getattr(loader.sampler, "num_samples", len(dataset))
        drawn *= getattr(loader.sampler, "num_replicas", 1)
        indices: Any = _spaced(len(dataset), drawn)
        if len(listed) == 1 and 0 <= listed[0][0] <= listed[0][-1] < len(dataset):
            indices = indices if len(listed[0]) == len(dataset) else np.unique(listed[0])
        runs = _Runs(dataset, indices)
        context = loader.multiprocessing_context if len(runs) > 1 else None
        workers = loader.num_workers * (len(runs) > 1)
        fetched = DataLoader[Any](runs, None, num_workers=workers, multiprocessing_context=context)
        parts = list(zip_longest(*contents.progress(fetched, "run")))
        first, again = runs[0], runs[0]
    except Exception:  # as for the sample
        return []
    finally:
        RngState().load_state_dict(before)
    return [checksum(x) if x[0] == a == b else None for x, a, b in zip(parts, first, again)]


def fingerprint(loader: Any, checkpoint: Path | None = None) -> Fingerprint:
    """With the folder of a `checkpoint`, which is no part of the data, read all that is on disk."""
    tables = (reader := _Reader()).code_of(loader)
    has_items = reader.has_users_items and isinstance(loader, DataLoader)
    found = Fingerprint(tables=tables, items=_items(loader.dataset) if has_items else [])
    if checkpoint is not None:
        bound = _Reader()
        in_functions = bound.code_of([x for each in reader.functions for x in _bound_in(each)])
        files = [
            *reader.texts,
            *bound.texts,
            *reader.files,
            *contents.files_named(reader.sources, checkpoint),
        ]
        codes = [contents.files_code(files), *map(contents.table_code, reader.sampled)]
        found["disk"] = checksum([*codes, in_functions])
        found["all_items"] = _all_items(loader) if has_items and reader.may_read_items else []
    return found


def same_data(a: Fingerprint, b: Fingerprint) -> bool:
    """One item of the sample may differ, as a rare augmentation can pass for a fixed part."""
    parts = [(x, y) for x, y in zip(a["items"], b["items"]) if x and y]
    wholes = [(a.get("disk"), b.get("disk")), *zip(a.get("all_items", []), b.get("all_items", []))]
    return (
        a["tables"] == b["tables"]
        and all(sum(map(int.__ne__, x, y)) <= (len(x) > 2) for x, y in parts)
        and all(x == y for x, y in wholes if x is not None and y is not None)
    )
