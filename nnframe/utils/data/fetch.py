"""The making of one batch, which is the same in a worker and in the main process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from nnframe.errors import Error
from nnframe.utils.data.dataset import items_at
from nnframe.utils.data.rng_state import seeded
from nnframe.utils.data.sampler import batched


class Share(NamedTuple):
    """One of `world` contiguous parts of each batch, whose sizes differ by at most 1."""

    rank: int = 0
    world: int = 1
    is_whole: bool = False  # the sampler has divided the data already, so batches are not cut

    def of(self, count: int) -> slice:
        rank, world = (0, 1) if self.is_whole else (self.rank, self.world)
        return slice(-(-count * rank // world), -(-count * (rank + 1) // world))


class Task(NamedTuple):
    """The request for one batch."""

    seed: int  # of the epoch
    age: int  # the epochs that the workers have served before
    share: Share
    is_seeded: bool  # the whole task runs under a seed of its own
    number: int = 0  # of the batch, in the epoch or in its stream
    indices: Sequence[Any] = ()
    stream: int | None = None  # which worker's copy of an IterableDataset is read

    def own_streams(self, salts: Sequence[int] | None = None) -> AbstractContextManager[None]:
        """Give a rank's share of a batch random numbers that follow from rank 0's state.

        In a worker they follow from its `salts`, and thus from any seed of `worker_init_fn`.
        """
        if self.share.world == 1 and not self.is_seeded:
            return nullcontext()
        key = self.number, self.stream, self.share.rank
        if salts is None or self.is_seeded:
            return seeded(self.seed, *key)
        return seeded(self.age, *key, salts=salts)


class Signal(Enum):
    END = "the stream has no more items"


@dataclass
class Fetcher:
    """Fetches and collates the items of a task."""

    dataset: Any
    collate: Callable[[Any], Any]
    batches: bool  # or else single items
    batch_size: int = 1  # of a stream
    drop_last: bool = False
    salts: Sequence[int] | None = None  # in a worker, digests of its generators' first states
    _stream: tuple[int, Iterator[list[Any]]] | None = None  # with the age at which it was opened

    def __call__(self, task: Task) -> Any:
        """Return the batch, None if this share of it is empty, or `Signal.END`."""
        try:
            if task.stream is None:
                return self._made(task, task.indices, task.own_streams(self.salts))
            if task.is_seeded:
                with seeded(task.seed, task.number, task.stream, 0):
                    return self._made(task, next(self.opened(task), None), nullcontext())
            return self._made(task, next(self.opened(task), None), task.own_streams(self.salts))
        except StopIteration as error:  # it would pass for the end of the epoch
            raise Error("DataLoader: the data set or collate_fn raised StopIteration.") from error

    def opened(self, task: Task) -> Iterator[list[Any]]:
        """Return this epoch's lists of items from an IterableDataset."""
        if self._stream is None or self._stream[0] != task.age:
            self._stream = task.age, iter(())  # an `__iter__` that raises is not called again
            self._stream = task.age, batched(iter(self.dataset), self.batch_size, self.drop_last)
        return self._stream[1]

    def _made(self, task: Task, whole: Any, streams: AbstractContextManager[None]) -> Any:
        if whole is None:
            return Signal.END
        if task.share.world > 1 and not len(whole := whole[task.share.of(len(whole))]):
            return None
        with streams:
            if task.stream is None:
                whole = items_at(self.dataset, whole) if self.batches else [self.dataset[whole[0]]]
            return self.collate(whole if self.batches else whole[0])
