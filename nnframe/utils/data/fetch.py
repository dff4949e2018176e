"""The making of one batch, which is the same in a worker and in the main process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from nnframe.utils.data.dataset import items_at
from nnframe.utils.data.sampler import batched
from nnframe.utils.data.streams import seeded


class Share(NamedTuple):
    """One of `world` contiguous parts of each batch, whose sizes differ by at most 1."""

    rank: int = 0
    world: int = 1

    def of(self, count: int) -> slice:
        return slice(-(-count * self.rank // self.world), -(-count * (self.rank + 1) // self.world))


class Task(NamedTuple):
    seed: int  # of the epoch
    number: int  # of the batch, in the epoch or in its stream
    share: Share
    indices: Sequence[Any] = ()
    stream: int | None = None  # which worker's copy of an IterableDataset is read


class Signal(Enum):
    END = "the stream has no more items"


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    batches: bool  # or else single items
    batch_size: int = 1  # of a stream
    drop_last: bool = False
    _stream: Iterator[list[Any]] | None = None

    def __call__(self, task: Task) -> Any:
        """The batch, None if this share of it is empty, or `Signal.END`."""
        rank = task.share.rank if task.stream is None else 0  # all ranks read the same stream
        with seeded(task.seed, task.number, task.stream, rank):
            whole = task.indices if task.stream is None else self._read(task)
            if whole is None:
                return Signal.END
            if task.share.world > 1 and not len(whole := whole[task.share.of(len(whole))]):
                return None
            if task.stream is None:
                whole = items_at(self.dataset, whole) if self.batches else [self.dataset[whole[0]]]
            return self.collate(whole if self.batches else whole[0])

    def _read(self, task: Task) -> list[Any] | None:
        if self._stream is None or not task.number:
            self._stream = batched(iter(self.dataset), self.batch_size, self.drop_last)
        return next(self._stream, None)

    def run(self, tasks: Iterator[Task]) -> Iterator[Any]:
        for task in tasks:
            if (batch := self(task)) is Signal.END:
                return
            yield batch
