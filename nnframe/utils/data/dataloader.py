"""The loader: an epoch's seed and order, its place in them, and who makes the batches."""

from __future__ import annotations

import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import count, islice
from typing import Any, Generic

from nnframe import cuda
from nnframe.errors import ArgumentError, refuse
from nnframe.ops.checks import check_counts
from nnframe.ops.interop import tensor
from nnframe.ops.random import Generator, default_generator
from nnframe.utils.data.collate import default_collate, default_convert, pinned
from nnframe.utils.data.dataset import Dataset, IterableDataset, T_co, as_indices, table_of
from nnframe.utils.data.distributed import check_rank
from nnframe.utils.data.fetch import Fetcher, Share, Task
from nnframe.utils.data.gather import gathered
from nnframe.utils.data.sampler import (
    BatchSampler,
    Plan,
    RandomSampler,
    SequentialSampler,
    batch_count,
    plan_of,
)
from nnframe.utils.data.streams import draw_seed, seeded
from nnframe.utils.data.workers import Pool

FORMAT = 1  # of `state_dict`


@dataclass
class _Place:
    seed: int | None = None  # None before the first epoch
    batches: int = 0  # handed out so far
    length: int | None = None  # of the epoch in batches, once it is known
    streams: int = 0  # the number of workers, if the order depends on it


class DataLoader(Generic[T_co]):
    """Batches of a data set, with PyTorch's arguments.

    Each batch is made under its own seed, so it is the same with any number of workers, and after
    resuming. Data that lies in tensors is gathered in this process, whatever `num_workers` is.
    """

    def __init__(
        self,
        dataset: Dataset[T_co] | Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        refuse("DataLoader", pin_memory_device=pin_memory_device)
        check_counts("DataLoader", least=0, num_workers=num_workers)
        for name, value in ("batch_size", batch_size), ("prefetch_factor", prefetch_factor):
            check_counts("DataLoader", **{name: 1 if value is None else value})
        streams = isinstance(dataset, IterableDataset)
        ordered = shuffle or sampler is not None
        faults = {
            "an IterableDataset has its own order, so it takes no shuffle, sampler or "
            "batch_sampler": streams and (ordered or batch_sampler is not None),
            f"a {type(dataset).__name__} has no __getitem__. To load from a stream, subclass "
            "IterableDataset": not hasattr(dataset, "__getitem__"),
            "a sampler sets the order, so leave shuffle out": shuffle and sampler is not None,
            "a batch_sampler makes the batches, so leave out batch_size, shuffle, sampler and "
            "drop_last": batch_sampler is not None and (batch_size != 1 or ordered or drop_last),
            "drop_last needs a batch_size": drop_last and batch_size is None,
            f"timeout must not be negative, but is {timeout}": timeout < 0,
        }
        for fault, found in faults.items():
            if found:
                raise ArgumentError(f"DataLoader: {fault}.")
        if batch_sampler is not None:
            batch_size = None
        elif not streams:
            if sampler is None:
                sized: Any = dataset
                sampler = (
                    RandomSampler(sized, generator=generator)
                    if shuffle
                    else SequentialSampler(sized)
                )
            if batch_size is not None:
                batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        if pin_memory and not cuda.is_available():
            warnings.warn("DataLoader: there is no GPU, so pin_memory does nothing.", stacklevel=2)

        self.dataset: Any = dataset
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self._batches = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._batches else default_convert)
        self.num_workers, self.prefetch_factor = num_workers, prefetch_factor or 2
        self.pin_memory, self.timeout, self.worker_init_fn = pin_memory, timeout, worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self._place, self._resumes = _Place(), False
        self._pool: Pool | None = None

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            items = len(self.dataset)  # type: ignore[arg-type]
            return batch_count(items, self.batch_size or 1, self.drop_last)
        return len(self._batcher())

    def __iter__(self) -> Iterator[Any]:
        return self._begin(Share())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def shard(self, rank: int, world: int) -> Shard:
        """A view that gives one rank's contiguous share of each batch, or None if that is empty."""
        check_rank("shard", rank, world)
        if not self._batches and world > 1:
            raise ArgumentError("shard: with batch_size=None there are no batches to share.")
        return Shard(self, Share(rank, world))

    def state_dict(self) -> dict[str, Any]:
        """The place in the latest epoch, as plain values."""
        own = self._own_generator()
        state = {"format": FORMAT, "generator": own and own.get_state().tolist()}
        return state | asdict(self._place)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Have the next iteration give the rest of that epoch, which may be nothing."""
        if state_dict.get("format") != FORMAT or state_dict.keys() != self.state_dict().keys():
            raise ArgumentError(
                f"DataLoader: expected what state_dict gives, in format {FORMAT}, but got the keys "
                f"{list(state_dict)} and the format {state_dict.get('format')}."
            )
        place = _Place(**{name: state_dict[name] for name in vars(self._place)})
        if place.seed is not None and place.batches != place.length:
            here = self._new_place(place.seed)
            for what, field in ("batches in an epoch", "length"), ("workers", "streams"):
                if (then := getattr(place, field)) != (now := getattr(here, field)):
                    raise ArgumentError(
                        f"DataLoader: the state is from the middle of an epoch of a loader with "
                        f"{then} {what}, and this one has {now}. Resume with the same settings."
                    )
        if state_dict["generator"] and (own := self._own_generator()):
            own.set_state(tensor(state_dict["generator"]))
        self._place, self._resumes = place, place.seed is not None

    def _batcher(self) -> Any:
        """What gives the lists of indices. Without batching, each holds one."""
        return self.batch_sampler if self._batches else BatchSampler(self.sampler, 1, False)

    def _own_generator(self) -> Generator | None:
        """The source of the epochs' seeds, unless that is a default generator."""
        inner = getattr(self.batch_sampler, "sampler", self.sampler)
        for owner in inner, self.batch_sampler, self:
            if isinstance(found := getattr(owner, "generator", None), Generator):
                return None if found is default_generator(found.device) else found
        return None

    def _new_place(self, seed: int) -> _Place:
        if isinstance(self.dataset, IterableDataset):
            return _Place(seed, streams=self.num_workers)
        try:
            return _Place(seed, length=len(self))
        except (TypeError, NotImplementedError):  # a sampler need not have a length
            return _Place(seed)

    def _begin(self, share: Share) -> Iterator[Any]:
        resumes, self._resumes = self._resumes, False
        if resumes and self._place.batches == self._place.length:
            return iter(())
        self._place = (
            replace(self._place) if resumes else self._new_place(draw_seed(self._own_generator()))
        )
        return self._counted(self._place, share)

    def _counted(self, place: _Place, share: Share) -> Iterator[Any]:
        assert place.seed is not None
        pins = self.pin_memory and cuda.is_available()
        for batch in self._epoch(place.seed, place.batches, share):
            batch = pinned(batch) if pins else batch
            place.batches += 1
            yield batch
        place.length = place.batches

    def _epoch(self, seed: int, first: int, share: Share) -> Iterator[Any]:
        """The batches from number `first` on."""
        readers = range(self.num_workers or 1)
        if isinstance(self.dataset, IterableDataset):  # a stream can only be read from its start

            def reads(stream: int) -> Iterator[Task]:
                return (Task(seed, number, share, stream=stream) for number in count())

            return islice(self._fetched([reads(i) for i in readers], seed), first, None)
        table = table_of(self.dataset) if self.collate_fn is default_collate else None
        table = table if self._batches else None
        plan = plan_of(self._batcher(), seed)
        if plan and table:
            return gathered(table, plan._replace(cuts=plan.cuts[first:]), share, seed, first)
        lists = plan.batches(first) if plan else islice(_asked(self._batcher(), seed), first, None)
        if table:
            plans = (Plan(as_indices(indices), [0, len(indices)]) for indices in lists)
            return (next(gathered(table, x, share, seed, i)) for i, x in enumerate(plans, first))
        tasks = (Task(seed, number, share, indices) for number, indices in enumerate(lists, first))
        return self._fetched([tasks for _ in readers], seed)

    def _fetched(self, tasks: list[Iterator[Task]], seed: int) -> Iterator[Any]:
        size = self.batch_size or 1
        fetch = Fetcher(self.dataset, self.collate_fn, self._batches, size, self.drop_last)
        if not self.num_workers:
            yield from fetch.run(tasks[0])
            return
        context = self.multiprocessing_context
        pool = self._pool or Pool(fetch, self.num_workers, seed, self.worker_init_fn, context)
        self._pool = None  # a second iteration at the same time needs its own
        try:
            yield from pool.run(tasks, self.prefetch_factor, self.timeout)
            self._pool = pool if self.persistent_workers else None
        finally:
            if self._pool is not pool:
                pool.stop()


def _asked(sampler: Iterable[Any], seed: int) -> Iterator[Any]:
    """A user's sampler, whose draws from the global generators follow from the epoch's seed."""
    with seeded(seed, "order"):
        batches = iter(sampler)
    for number in count():
        with seeded(seed, "order", number):
            indices = next(batches, None)
        if indices is None:
            return
        yield indices


class Shard:
    """One rank's view of a loader. Its attributes and its state are the loader's own."""

    def __init__(self, loader: DataLoader[Any], share: Share) -> None:
        self._loader, self._share = loader, share

    def __iter__(self) -> Iterator[Any]:
        return self._loader._begin(self._share)

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)
