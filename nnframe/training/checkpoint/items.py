"""Checksums of the items that a user's data set gives, fetched under fixed seeds."""

from __future__ import annotations

import copy
import math
import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from nnframe._utils.pytree import tree_leaves
from nnframe.ops.random import Generator, manual_seed
from nnframe.training.checkpoint import contents
from nnframe.training.checkpoint.file import checksum
from nnframe.training.checkpoint.hasher import MAX_DEPTH, Hasher, drawn_indices, is_dataset, spaced
from nnframe.training.checkpoint.rng_state import RngState
from nnframe.utils.data import (
    DataLoader,
)

ITEMS = 12  # that are fetched, twice, from a user's data set
RUN = 256  # items that are fetched under one seed


def _reseed(seed: int) -> None:
    for seeder in manual_seed, np.random.seed, random.seed:
        seeder(seed)


def _shallow_copy(dataset: Any, depth: int = 0) -> Any:
    """Return a shallow copy, so that a fetch opens no file and draws no number for the original."""
    if type(dataset) is list and dataset and is_dataset(dataset[0]):
        return [_shallow_copy(x, depth + 1) for x in dataset]
    if isinstance(dataset, random.Random | np.random.Generator | np.random.RandomState):
        return copy.deepcopy(dataset)
    if isinstance(dataset, Generator):
        return Generator(dataset.device).set_state(dataset.get_state())
    if depth > MAX_DEPTH or not is_dataset(dataset) or not hasattr(dataset, "__dict__"):
        return dataset
    if hasattr(dataset, "__del__") or hasattr(dataset, "close"):
        return dataset  # a copy would close what it shares
    twin = object.__new__(type(dataset))
    vars(twin).update({key: _shallow_copy(x, depth + 1) for key, x in vars(dataset).items()})
    return twin


def sample_codes(dataset: Any) -> list[list[int] | None]:
    """Fetch a few items under two seeds, and check the parts that come out the same."""
    dataset, before, draws = _shallow_copy(dataset), RngState().state_dict(), []
    try:
        for seed in range(2):
            _reseed(seed)
            items = [tree_leaves(dataset[i]) for i in spaced(len(dataset), ITEMS)]
            draws.append([[Hasher().code_of(x) for x in part] for part in zip(*items)])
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
        _reseed(run)
        hashers = defaultdict[int, Hasher](Hasher)
        for index in self.indices[run * RUN : (run + 1) * RUN]:
            for place, part in enumerate(tree_leaves(self.dataset[int(index)])):
                hashers[place].read(part)
        return [hasher.code_of(None) for hasher in hashers.values()]


def all_codes(loader: DataLoader[Any]) -> list[int | None]:
    """Fetch what an epoch may read, with the loader's workers, and check each part."""
    dataset, before = _shallow_copy(loader.dataset), RngState().state_dict()
    try:
        listed = drawn_indices(loader)
        drawn = getattr(loader.sampler, "num_samples", len(dataset))
        drawn *= getattr(loader.sampler, "num_replicas", 1)
        indices: Any = spaced(len(dataset), drawn)
        if len(listed) == 1 and 0 <= listed[0][0] <= listed[0][-1] < len(dataset):
            indices = indices if len(listed[0]) == len(dataset) else np.unique(listed[0])
        runs = _Runs(dataset, indices)
        context = loader.multiprocessing_context if len(runs) > 1 else None
        workers = loader.num_workers * (len(runs) > 1)
        fetched = DataLoader[Any](runs, None, num_workers=workers, multiprocessing_context=context)
        parts = list(zip_longest(*contents.progress(fetched, "run")))
        first, again = runs[0], runs[0]
    except Exception:  # as in `sample_codes`
        return []
    finally:
        RngState().load_state_dict(before)
    return [checksum(x) if x[0] == a == b else None for x, a, b in zip(parts, first, again)]
