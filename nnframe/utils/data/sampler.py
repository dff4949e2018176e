"""The order in which items are visited, and how it is cut into batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import accumulate, chain, islice, pairwise
from typing import Any, Generic, NamedTuple

import numpy as np

from nnframe.core import dtypes
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.ops.checks import check_counts
from nnframe.ops.io.interop import as_tensor
from nnframe.ops.random import Generator
from nnframe.utils.data.dataset import T_co, as_indices
from nnframe.utils.data.rng_state import draw_seed

CHUNK = 1 << 16  # indices that are drawn at once, of an epoch that may be all but endless


class BatchIndices(NamedTuple):
    """A run of batches: batch i is `order[cuts[i]:cuts[i + 1]]`."""

    order: Array
    cuts: list[int]

    def batches(self) -> Iterator[list[Any]]:
        return (self.order[a:b].tolist() for a, b in pairwise(self.cuts))


def _chunks(count: int, size: int) -> Iterator[range]:
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def _cuts(count: int, batch_size: int, drop_last: bool) -> list[int]:
    cuts = list(range(0, count + 1, batch_size))
    return cuts if drop_last or cuts[-1] == count else [*cuts, count]


def _check_flag(op: str, name: str, value: object) -> None:
    """Raise for a flag that is no bool, with the type of error that PyTorch raises."""
    if not isinstance(value, bool):
        raise (DTypeError if op == "RandomSampler" else ArgumentError)(
            f"{op}: {name} must be True or False, not {value!r}."
        )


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

    def _order(self, seed: int) -> Iterator[Array]:
        """Yield the epoch's indices, a chunk at a time."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[int]:
        chunks = self._order(draw_seed(self.generator) if self._draws else 0)
        return chain.from_iterable(chunk.tolist() for chunk in chunks)


class SequentialSampler(SeededSampler):
    _draws = False

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def _order(self, seed: int) -> Iterator[Array]:
        return (np.arange(x.start, x.stop) for x in _chunks(len(self.data_source), CHUNK))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(SeededSampler):
    """A random order. Without replacement, more samples than items take several shuffles."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _check_flag("RandomSampler", "replacement", replacement)
        if not len(data_source):
            raise ArgumentError("RandomSampler: the data set is empty.")
        check_counts("RandomSampler", num_samples=self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def _order(self, seed: int) -> Iterator[Array]:
        rng, size, count = np.random.default_rng(seed), len(self.data_source), self.num_samples
        if self.replacement:
            return (rng.integers(size, size=len(x)) for x in _chunks(count, CHUNK))
        return (rng.permutation(size)[: len(x)] for x in _chunks(count, size))

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(SeededSampler):
    def __init__(
        self, indices: Sequence[int] | Tensor | Array, generator: Generator | None = None
    ) -> None:
        self.indices, self.generator = indices, generator

    def _order(self, seed: int) -> Iterator[Array]:
        keys = self.indices
        if len(keys) and not hasattr(keys[0], "__index__"):  # such as those of a dict
            yield np.random.default_rng(seed).permutation(np.fromiter(keys, object))
        else:
            yield np.random.default_rng(seed).permutation(as_indices(keys))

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
        _check_flag("WeightedRandomSampler", "replacement", replacement)
        self.weights = as_tensor(weights, dtypes.float64, "cpu").detach()
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator
        p, needed = self.weights.numpy(), 1 if replacement else num_samples
        if p.ndim != 1 or not (np.isfinite(p) & (p >= 0)).all() or (p > 0).sum() < needed:
            raise ArgumentError(
                "WeightedRandomSampler: expected one finite weight for each item, "
                f"none below 0 and at least {needed} above."
            )

    def _order(self, seed: int) -> Iterator[Array]:
        p = as_tensor(self.weights, dtypes.float64).numpy(force=True)
        rng, p = np.random.default_rng(seed), p / p.sum()
        for chunk in _chunks(self.num_samples, max(CHUNK, len(p))):
            yield rng.choice(len(p), len(chunk), self.replacement, p)

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        check_counts("BatchSampler", batch_size=batch_size)
        _check_flag("BatchSampler", "drop_last", drop_last)
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        yield from batched(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)


def batched(items: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Cut items into lists. Unlike a generator, it goes on after an error."""

    def cut() -> list[Any]:
        batch = list(islice(items, size))
        return [] if drop_last and len(batch) < size else batch

    return iter(cut, [])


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

    @property
    def _draws(self) -> bool:
        return self.shuffle

    def _plan(self, seed: int) -> BatchIndices:
        cuts = _cuts(len(self.lengths), self.batch_size, self.drop_last)
        if not self.shuffle or not len(self):
            return BatchIndices(self.lengths.argsort(kind="stable"), cuts)
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(self.lengths))[: cuts[-1]]
        pools = np.arange(len(order)) // (self.pool * self.batch_size)
        batches = np.split(order[np.lexsort((self.lengths[order], pools))], cuts[1:-1])
        rng.shuffle(batches)
        return BatchIndices(np.concatenate(batches), list(accumulate(map(len, batches), initial=0)))

    def __iter__(self) -> Iterator[list[int]]:
        return self._plan(draw_seed(self.generator) if self.shuffle else 0).batches()

    def __len__(self) -> int:
        return batch_count(len(self.lengths), self.batch_size, self.drop_last)


def planner_of(batches: Any) -> Any:
    """Return the sampler of ours that sets the order, or None if a user's `__iter__` does."""

    def iterates_as(sampler: Any, cls: Any) -> bool:
        return getattr(type(sampler), "__iter__", None) is cls.__iter__

    if iterates_as(batches, BatchSampler) and iterates_as(batches.sampler, SeededSampler):
        return batches.sampler
    return batches if iterates_as(batches, LengthBatchSampler) else None


def plans_of(batches: Any, seed: int, first: int) -> Iterator[BatchIndices]:
    """Yield the epoch of a batch sampler that has a planner, from batch number `first` on."""
    is_whole = isinstance(batches, LengthBatchSampler)
    for order, cuts in [batches._plan(seed)] if is_whole else _batched_chunks(batches, seed):
        if first < len(cuts) - 1:
            yield BatchIndices(order, cuts[first:])
        first = max(first - (len(cuts) - 1), 0)


def _batched_chunks(batches: BatchSampler, seed: int) -> Iterator[BatchIndices]:
    parts, count, size = [], 0, batches.batch_size
    for chunk in batches.sampler._order(seed):
        parts.append(chunk)
        if (count := count + len(chunk)) >= max(CHUNK, size):
            yield BatchIndices(order := np.concatenate(parts), cuts := _cuts(count, size, True))
            parts, count = [order[cuts[-1] :]], count - cuts[-1]
    if count:
        yield BatchIndices(np.concatenate(parts), _cuts(count, size, batches.drop_last))
