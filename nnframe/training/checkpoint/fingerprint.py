"""Checksums of a loader's data and split, which are the same in each process.

They cover the indices of subsets and samplers, the whole tables behind them, and a few items of a
user's own data set. They leave out the batch size, the shuffling, and the random parts of an item.
For a checkpoint they also cover all of the data on disk, and all of those items.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from nnframe.training.checkpoint import contents
from nnframe.training.checkpoint.file import checksum
from nnframe.training.checkpoint.hasher import Hasher, data_bound_in
from nnframe.training.checkpoint.items import all_codes, sample_codes
from nnframe.utils.data import (
    DataLoader,
)


class Fingerprint(TypedDict):
    tables: int
    items: list[list[int] | None]  # for each part of an item; None if that part is random
    disk: NotRequired[int]  # of whole files and memory maps; format 2 lacks this and the next
    all_items: NotRequired[list[int | None]]  # for each part; None if no seed repeats it


def fingerprint(loader: Any, *outputs: Path) -> Fingerprint:
    """With the run's `outputs`, which are no part of the data, also read all that is on disk."""
    tables = (hasher := Hasher()).code_of(loader)
    has_items = hasher.has_users_items and isinstance(loader, DataLoader)
    found = Fingerprint(tables=tables, items=sample_codes(loader.dataset) if has_items else [])
    if outputs:
        bound = Hasher()
        in_functions = bound.code_of([x for each in hasher.functions for x in data_bound_in(each)])
        named = contents.files_named(hasher.sources, outputs)
        files = contents.files_code([*hasher.texts, *bound.texts, *hasher.files, *named])
        found["disk"] = checksum([files, *map(contents.table_code, hasher.sampled), in_functions])
        found["all_items"] = all_codes(loader) if has_items and hasher.may_read_items else []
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
