"""One pass over a loader: where its indices come from, and who makes its batches."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain, count, islice, takewhile
from typing import TYPE_CHECKING, Any

from nnframe import cuda
from nnframe.utils.data.collate import default_collate, pinned
from nnframe.utils.data.dataset import Table, as_indices, table_of
from nnframe.utils.data.epoch_state import EpochState
from nnframe.utils.data.fetch import Fetcher, Share, Signal, Task
from nnframe.utils.data.gather import gathered
from nnframe.utils.data.rng_state import Draws, seeded
from nnframe.utils.data.sampler import BatchIndices, planner_of, plans_of
from nnframe.utils.data.workers import Pool

if TYPE_CHECKING:
    from nnframe.utils.data.dataloader import DataLoader

Numbered = Iterator[tuple[int, Any]]


class Epoch:
    """The iterator of a loader, which keeps `position` up to date.

    As in PyTorch it goes on after an error of the data set. That is why its batches come from
    `map` and its like: a generator would end.
    """

    def __init__(
        self, loader: DataLoader[Any], position: EpochState, share: Share, pool: Pool | None
    ) -> None:
        assert position.seed is not None
        self.loader, self.position, self.pool = loader, position, pool
        self.pins = loader.pin_memory and cuda.is_available()
        self.task = Task(position.seed, position.worker_age, share, position.seeds_each_batch)
        size = loader.batch_size or 1
        self.fetch = Fetcher(
            loader.dataset, loader.collate_fn, loader._batches, size, loader.drop_last
        )
        position.is_sharded |= share.world > 1
        is_stream = loader._is_stream()
        self.batches: Numbered | None = self._streamed() if is_stream else self._indexed()
        position.uses_globals &= share.world == 1

    def __iter__(self) -> Epoch:
        return self

    def __len__(self) -> int:
        return len(self.loader)

    def __next__(self) -> Any:
        if self.batches is None or (pair := next(self.batches, None)) is None:
            self.close()
            raise StopIteration
        batch = pinned(pair[1]) if self.pins else pair[1]
        self.position.batches = pair[0] + 1
        return batch

    def close(self) -> None:
        """End an epoch that has no more batches."""
        self.position.length, self.batches = self.position.batches, None
        pool, self.pool = self.pool, None
        if pool is not None:
            self.position.worker_states = list(pool.states)
            if not self.loader.persistent_workers:
                pool.stop()

    def _draws(self) -> Draws:
        self.position.uses_globals = True
        seed = self.position.seed if self.position.is_sharded else None
        return Draws(self.position.draws, self.loader._kept_generators(), seed)

    def _streamed(self) -> Numbered:
        """A stream can only be read from its start, so its workers start as they did then."""
        first, fetch, task = self.position.batches, self.fetch, self.task

        def reads(stream: int) -> Iterator[Task]:
            return (task._replace(number=number, stream=stream) for number in count())

        def read(task: Task) -> Any:
            with draws.step():
                return fetch(task)

        batches: Iterator[Any]
        if workers := self.loader.num_workers:
            pool = self._started([reads(i) for i in range(workers)], 0)
            batches = map(lambda pair: pair[1], pool)  # noqa: C417
        else:
            draws = self._draws()
            if not task.is_seeded:
                with draws.step():
                    fetch.opened(task)
            batches = takewhile(lambda batch: batch is not Signal.END, map(read, reads(0)))
        return filter(lambda pair: pair[0] >= first, enumerate(batches))

    def _indexed(self) -> Numbered:
        loader, position, fetch, task = self.loader, self.position, self.fetch, self.task
        sampler, table, first = loader._batcher(), self._table(), position.batches
        position.uses_globals = bool(table.finish) if table else not loader.num_workers
        if planner_of(sampler) is None:
            tasks = _asked(sampler, task, first, self._draws())
        elif table:

            def parts() -> Iterator[Numbered]:
                plans = plans_of(sampler, task.seed, first)
                yield gathered(table, plans, task._replace(number=first))
                if position.batches != position.length:
                    position.uses_globals = task.share.world == 1
                    yield map(
                        partial(_made, fetch, None), _planned(sampler, task, position.batches)
                    )

            return chain.from_iterable(parts())
        else:
            tasks = _planned(sampler, task, first)
        if table or not loader.num_workers:
            return map(partial(_made, fetch, table), tasks)
        pool = self._started([tasks] * loader.num_workers, first)
        position.worker_states = pool.states
        return pool

    def _table(self) -> Table | None:
        """A `worker_init_fn` may seed or change the data set, so it gets its workers if it can."""
        loader = self.loader
        if not loader._batches or loader.collate_fn is not default_collate:
            return None
        table = table_of(loader.dataset)
        if table and loader.num_workers and loader.worker_init_fn:
            return table if any(x.is_cuda for x in table.columns) else None
        return table

    def _started(self, tasks: list[Iterator[Task]], first: int) -> Pool:
        loader, position = self.loader, self.position
        if self.pool is None:
            options = loader.worker_init_fn, loader.multiprocessing_context
            self.pool = Pool(self.fetch, position.worker_seed, position.worker_states, *options)
        self.pool.age, self.pool.states = position.worker_age, list(position.worker_states)
        self.pool.begin(tasks, first, loader.prefetch_factor or 2, loader.timeout)
        return self.pool


def _made(fetch: Fetcher, table: Table | None, task: Task) -> tuple[int, Any]:
    if table:
        plan = BatchIndices(as_indices(task.indices), [0, len(task.indices)])
        for pair in gathered(table, [plan], task):
            return pair
    return task.number, fetch(task)


def _planned(sampler: Any, task: Task, first: int) -> Iterator[Task]:
    lists = chain.from_iterable(map(BatchIndices.batches, plans_of(sampler, task.seed, first)))
    return (task._replace(number=i, indices=x) for i, x in enumerate(lists, first))


def _asked(sampler: Any, task: Task, first: int, draws: Draws) -> Iterator[Task]:
    """Return the tasks from number `first` on, which a user's sampler has to be asked for."""

    def step(*key: int) -> Any:
        return seeded(task.seed, "order", *key) if task.is_seeded else draws.step()

    def tasks() -> Iterator[Task]:
        for number in count():
            with step(number):
                indices = next(lists, None)
            if indices is None:
                return
            yield task._replace(number=number, indices=indices)

    with step():
        lists = iter(sampler)
    return islice(tasks(), first, None)
