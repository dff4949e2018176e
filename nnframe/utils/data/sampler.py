"""The order in which items are visited, and how it is cut into batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import accumulate, islice, pairwise
from typing import Any, Generic, NamedTuple

import numpy as np

from nnframe.core import dtypes
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.checks import check_counts
from nnframe.ops.interop import as_tensor
from nnframe.ops.random import Generator
from nnframe.utils.data.dataset import T_co, as_indices
from nnframe.utils.data.streams import draw_seed


class Plan(NamedTuple):
    """All batches of an epoch: batch i is `order[cuts[i]:cuts[i + 1]]`."""

    order: Array
    cuts: list[int]

    def batches(self, first: int = 0) -> Iterator[list[Any]]:
        return (self.order[a:b].tolist() for a, b in pairwise(self.cuts[first:]))


def _cuts(count: int, batch_size: int, drop_last: bool) -> list[int]:
    cuts = list(range(0, count + 1, batch_size))
    return cuts if drop_last or cuts[-1] == count else [*cuts, count]


class Sampler(Generic[T_co]):
    """An order of indices. A subclass defines `__iter__`, and `__len__` if it has an end."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SeededSampler(Sampler[int]):
    """A sampler whose whole order follows from one seed, which a loader can store."""

    generator: Generator | None = None
    _draws = True

    def _order(self, seed: int) -> Array:
        raise NotImplementedError

    def __iter__(self) -> Iterator[int]:
        order: list[int] = self._order(draw_seed(self.generator) if self._draws else 0).tolist()
        return iter(order)


class SequentialSampler(SeededSampler):
    _draws = False

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def _order(self, seed: int) -> Array:
        return np.arange(len(self))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(SeededSampler):
    """Without replacement, more samples than items are several shuffles in a row."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if not len(data_source):
            raise ArgumentError("RandomSampler: the data set is empty.")
        check_counts("RandomSampler", num_samples=self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def _order(self, seed: int) -> Array:
        rng, size, count = np.random.default_rng(seed), len(self.data_source), self.num_samples
        if self.replacement:
            return rng.integers(size, size=count)
        return np.concatenate([rng.permutation(size) for _ in range(0, count, size)])[:count]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(SeededSampler):
    def __init__(
        self, indices: Sequence[int] | Tensor | Array, generator: Generator | None = None
    ) -> None:
        self.indices, self.generator = indices, generator

    def _order(self, seed: int) -> Array:
        return np.random.default_rng(seed).permutation(as_indices(self.indices))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(SeededSampler):
    """Index i is drawn in proportion to `weights[i]`."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor | Array,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        check_counts("WeightedRandomSampler", num_samples=num_samples)
        self.weights = as_tensor(weights, dtypes.float64, "cpu").detach()
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator
        p, needed = self.weights.numpy(), 1 if replacement else num_samples
        if p.ndim != 1 or not (np.isfinite(p) & (p >= 0)).all() or (p > 0).sum() < needed:
            raise ArgumentError(
                "WeightedRandomSampler: expected one finite weight for each item, "
                f"none below 0 and at least {needed} above."
            )

    def _order(self, seed: int) -> Array:
        p = self.weights.numpy()
        rng = np.random.default_rng(seed)
        return rng.choice(len(p), self.num_samples, self.replacement, p / p.sum())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        check_counts("BatchSampler", batch_size=batch_size)
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batched(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)


def batched(items: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    while len(batch := list(islice(items, size))) >= (size if drop_last else 1):
        yield batch


def batch_count(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


class LengthBatchSampler(Sampler[list[int]]):
    """Batches of sequences of like length, which need little padding.

    With `shuffle`, each epoch sorts random pools of `pool` batches, and shuffles all the batches.
    Without, the batches go from the shortest sequences to the longest.
    """

    def __init__(
        self,
        lengths: Sequence[int] | Tensor | Array,
        batch_size: int,
        shuffle: bool = True,
        drop_last: bool = False,
        generator: Generator | None = None,
        pool: int = 50,
    ) -> None:
        check_counts("LengthBatchSampler", batch_size=batch_size, pool=pool)
        self.lengths = as_tensor(lengths).numpy(force=True)
        if self.lengths.ndim != 1:
            raise ArgumentError("LengthBatchSampler: expected one length for each item.")
        self.batch_size, self.shuffle, self.drop_last = batch_size, shuffle, drop_last
        self.generator, self.pool = generator, pool

    def _plan(self, seed: int) -> Plan:
        cuts = _cuts(len(self.lengths), self.batch_size, self.drop_last)
        if not self.shuffle or not len(self):
            return Plan(self.lengths.argsort(kind="stable"), cuts)
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(self.lengths))[: cuts[-1]]
        pools = np.arange(len(order)) // (self.pool * self.batch_size)
        batches = np.split(order[np.lexsort((self.lengths[order], pools))], cuts[1:-1])
        rng.shuffle(batches)
        return Plan(np.concatenate(batches), list(accumulate(map(len, batches), initial=0)))

    def __iter__(self) -> Iterator[list[int]]:
        return self._plan(draw_seed(self.generator) if self.shuffle else 0).batches()

    def __len__(self) -> int:
        return batch_count(len(self.lengths), self.batch_size, self.drop_last)


def plan_of(batches: Any, seed: int) -> Plan | None:
    """A batch sampler's epoch. None if a user's own `__iter__` must be asked for each batch."""

    def iterates_as(sampler: Any, cls: Any) -> bool:
        return getattr(type(sampler), "__iter__", None) is cls.__iter__

    if iterates_as(batches, LengthBatchSampler):
        return LengthBatchSampler._plan(batches, seed)
    if iterates_as(batches, BatchSampler) and iterates_as(batches.sampler, SeededSampler):
        order = batches.sampler._order(seed)
        return Plan(order, _cuts(len(order), batches.batch_size, batches.drop_last))
    return None
