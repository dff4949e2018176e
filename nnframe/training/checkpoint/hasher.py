"""A checksum of a loader's indices and tables, found by walking its objects."""

from __future__ import annotations

import dataclasses
import inspect
import math
import os
import re
import zlib
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.ops.io.interop import values as values_of
from nnframe.training.checkpoint import contents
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
SAMPLED_FILES = 12
_SETTINGS = (str, os.PathLike, int, float, set, frozenset, Mapping)
_BOUND = (Tensor, np.ndarray, Dataset, range, str, os.PathLike, int)
_VOLATILE = ("cache", "seed", "epoch", "batch_size", "shuffle", "worker")  # in attributes' names


def spaced(length: int, most: int) -> range:
    """Return at most so many evenly spaced indices."""
    return range(0, length, max(1, math.ceil(length / max(most, 1))))


def is_dataset(value: Any) -> bool:
    """Whether it is an object that gives items, and is no plain container or table."""
    if isinstance(value, Sequence | Mapping | type) or hasattr(value, "shape"):
        return False
    return isinstance(value, Dataset) or (
        hasattr(value, "__getitem__") and hasattr(value, "__len__") and not callable(value)
    )


def _is_volatile(name: Any) -> bool:
    """Whether the name is of something that may change while the data stays the same."""
    return isinstance(name, str) and "split" not in name and any(x in name for x in _VOLATILE)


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
    if not hasattr(sampler, "__iter__") or is_dataset(sampler):
        return []
    named = sorted(getattr(sampler, "__dict__", {}).items())
    lasting = (x for name, x in named if not _is_volatile(name))
    return [x for value in lasting for x in _indices_in(value, dataset, depth + 1)]


def drawn_indices(loader: DataLoader[Any]) -> list[Array]:
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    return _indices_in(sampler, loader.dataset)


def _file_code(path: str) -> int:
    """Return a checksum of a file's size and its two ends."""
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


def _is_data(value: Any, has_items: bool, length: int | None) -> bool:
    """Whether an attribute stands for the data of a data set of this length, or of a stream."""
    if is_dataset(value) or isinstance(value, DataLoader):
        return True
    if isinstance(value, list | tuple | range):
        is_cache = any(x is None for x in value)  # which is filled as items are fetched
        return not is_cache and (length in (None, len(value)) or any(map(is_dataset, value[:1])))
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return length is None or shape[:1] >= (length,)
    if not has_items:  # a stream cannot be sampled, so its settings stand for it
        return isinstance(value, _SETTINGS) or _is_settings(value)
    columns = list(value.values()) if isinstance(value, dict) else []
    return bool(columns) and all(getattr(x, "shape", ())[:1] == (length,) for x in columns)


def data_bound_in(function: Any) -> list[Any]:
    """Return the tables, data sets and plain settings that a function holds or names."""
    values: list[Any] = []
    if isinstance(function, partial):
        values = [*function.args, *function.keywords.values(), *data_bound_in(function.func)]
    elif isinstance(function, FunctionType) and not str(function.__module__).startswith("nnframe."):
        with suppress(ValueError):  # a variable has no value yet
            variables = inspect.getclosurevars(function)
            named = {**variables.nonlocals, **variables.globals}
            shared = (x for x in sorted(named) if not re.search("rank|device", x, re.IGNORECASE))
            values = [named[name] for name in shared if not _is_volatile(name.lower())]
        values += function.__defaults__ or ()
    return [x for x in values if isinstance(x, _BOUND) and not getattr(x, "requires_grad", False)]


class Hasher:
    """A running CRC-32 of what is `read`, and lists of what a checkpoint has to read as well."""

    def __init__(self) -> None:
        self.code, self.texts = 0, list[str]()
        self.has_users_items = False
        self.may_read_items = False  # whether a user's code may take them from elsewhere
        self.sampled: list[Array] = []  # the memory maps that were not read whole
        self.sources: list[str] = []  # streams' settings that may name files or folders
        self.functions: list[Any] = []  # that may make a stream's items or a loader's batches
        self.files: list[str] = []  # those among the attributes of other data sets

    def code_of(self, value: Any) -> int:
        """Where texts name files, the contents of a few stand for the folder, which may move."""
        self.read(value)
        paths = [text for text in self.texts if os.sep in text]
        sample = [paths[i] for i in spaced(len(paths), SAMPLED_FILES)]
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
            keys = [key for key in sorted(value, key=str) if not _is_volatile(key)]
            self._read_all([keys, [value[key] for key in keys]], depth - 1)
        elif isinstance(value, list | tuple | range):
            self._read_all(value, depth)
        elif isinstance(value, set | frozenset):
            self._read_all(sorted(value, key=str), depth)
        elif isinstance(value, DataLoader):
            found = drawn_indices(value)
            self.functions.append(value.collate_fn)
            self._read_all([value.dataset, np.concatenate(found) if found else None], depth)
        elif type(value) is Subset:
            self._read_all([value.dataset, value.indices], depth)
        elif type(value) is ConcatDataset:
            self._read_all(value.datasets, depth)
        elif type(value) is TensorDataset:
            self._read_all(value.tensors, depth)
        elif is_dataset(value) or hasattr(value, "__iter__") or _is_settings(value):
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
            table = table[:: spaced(shape[0], MAPPED // width).step]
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
        has_items = is_dataset(owner) and not isinstance(owner, IterableDataset)
        self.has_users_items |= has_items
        length = len(owner) if has_items and hasattr(owner, "__len__") else None
        self._add(length)
        if has_items and not type(owner).__getitem__.__module__.startswith("nnframe."):
            self.may_read_items |= not _are_windows(owner, length)
        for name, value in sorted(getattr(owner, "__dict__", {}).items()):
            if _is_volatile(name):
                continue
            if callable(value) and not has_items:
                self.functions.append(value)
            elif not has_items:
                self.sources += contents.locations_in(name, value)
            elif isinstance(value, str | os.PathLike):
                self.files.append(str(value))
            if _is_data(value, has_items, length):
                self.read(value, depth + 1)
