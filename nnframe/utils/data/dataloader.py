"""The loader: its arguments, its state, and the start of each epoch."""

from __future__ import annotations

import copy
import multiprocessing
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Generic

from nnframe import cuda, distributed
from nnframe.errors import ArgumentError, refuse
from nnframe.ops.checks import check_counts
from nnframe.ops.io.interop import tensor
from nnframe.ops.random import Generator, default_generator
from nnframe.utils.data.collate import default_collate, default_convert
from nnframe.utils.data.dataset import Dataset, IterableDataset, T_co
from nnframe.utils.data.distributed import check_rank
from nnframe.utils.data.epoch import Epoch
from nnframe.utils.data.epoch_state import EpochState, epoch_state_in, upgraded
from nnframe.utils.data.fetch import Share
from nnframe.utils.data.rng_state import (
    derived_seed,
    draw_seed,
    generators_in,
    global_generators,
    restore,
    snapshot,
)
from nnframe.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    batch_count,
    planner_of,
)
from nnframe.utils.data.workers import Pool

_FIXED = "dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"


_Place = EpochState  # the name under which the first release pickled it


class DataLoader(Generic[T_co]):
    """Batches of a data set, with PyTorch's arguments, and a state from which they resume exactly.

    Data that lies in tensors is gathered in this process, unless there is a `worker_init_fn`.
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
            "prefetch_factor, persistent_workers and multiprocessing_context need num_workers "
            "above 0": not num_workers
            and (prefetch_factor or persistent_workers or multiprocessing_context),
            f"drop_last must be True or False, not {drop_last!r}": batch_size is not None
            and batch_sampler is None
            and not isinstance(drop_last, bool),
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
        self.num_workers = num_workers
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.pin_memory, self.timeout, self.worker_init_fn = pin_memory, timeout, worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self._pool: Pool | None = None  # of persistent workers
        self._reader: Callable[[], Epoch | None] | None = None  # the epoch that the pool serves
        self._resumes = False  # the next iteration is the rest of a loaded epoch
        self._inherits = False  # the next pool stands in for the workers of a loaded state
        self._place = EpochState()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_place" in vars(self):
            raise ArgumentError(f"DataLoader: {name} cannot be changed. Make a new loader.")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        if self._is_stream():
            items = len(self.dataset)
            return batch_count(items, self.batch_size or 1, self.drop_last)
        return len(self._batcher())

    def __iter__(self) -> Iterator[Any]:
        return self._begin(Share())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None, "_reader": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_reader": None, "_inherits": False} | state)
        if "draws" not in vars(self._place):  # pickled by the first release
            old = {"format": 1, "generator": None, **vars(self._place)}
            self._place = epoch_state_in(upgraded(old))

    def shard(self, rank: int, world: int) -> Shard:
        """Return a view that yields one rank's contiguous share of each batch, or None if empty."""
        check_rank("shard", rank, world)
        if not self._batches and world > 1:
            raise ArgumentError("shard: with batch_size=None there are no batches to share.")
        return Shard(self, Share(rank, world))

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the latest epoch and the generators' states, as plain values."""
        shared = global_generators() if self._place.uses_globals else {}
        return self._place.as_state() | {
            "generators": [x.get_state().tolist() for x in self._generators()],
            "states": snapshot(shared | self._kept_generators()),
            "rank": distributed.rank(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Have the next iteration give the rest of that epoch, which may be nothing.

        If that epoch could draw from this process's global generators, they are put back too.
        """
        position = epoch_state_in(state := upgraded(state_dict))
        if position.seed is not None and position.batches != position.length:
            here = self._sized_state()
            for what, field in ("batches in an epoch", "length"), ("workers", "streams"):
                if (then := getattr(position, field)) != (now := getattr(here, field)):
                    raise ArgumentError(
                        f"DataLoader: the state is from the middle of an epoch of a loader with "
                        f"{then} {what}, and this one has {now}. Resume with the same settings."
                    )
        is_same_rank, is_stream = state["rank"] == distributed.rank(), self._is_stream()
        fits = len(position.worker_states) == self.num_workers
        if not (fits and (is_same_rank or is_stream)):
            position.worker_states = [{}] * self.num_workers
            if not (fits and position.is_sharded):  # so as not to repeat or share the saved numbers
                rank = 0 if position.is_sharded else distributed.rank()
                position.worker_seed = derived_seed(position.worker_seed, position.batches, rank)
        for generator, saved in zip(self._generators(), state["generators"]):
            generator.set_state(tensor(saved))
        if is_same_rank:
            restore(global_generators() | self._kept_generators(), state["states"])
        elif position.is_sharded:  # all ranks have one order, but their own augmentation
            restore(self._kept_generators(of_order=True), state["states"])
        self._place, self._pool = position, None
        self._resumes = self._inherits = position.seed is not None

    def _is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def _batcher(self) -> Any:
        """Return the sampler of lists of indices. Without batching, each list holds one."""
        return self.batch_sampler if self._batches else BatchSampler(self.sampler, 1, False)

    def _generators(self) -> list[Generator]:
        """List the samplers' generators and then the loader's, without the default ones."""
        owners = getattr(self.batch_sampler, "sampler", self.sampler), self.batch_sampler, self
        found = [
            x for owner in owners if isinstance(x := getattr(owner, "generator", 0), Generator)
        ]
        return [x for x in dict.fromkeys(found) if x is not default_generator(x.device)]

    def _kept_generators(self, of_order: bool = False) -> dict[str, Any]:
        """Find the generators in the user's objects, or just in those that set the order."""
        owners = {"sampler": self.sampler, "batch_sampler": self.batch_sampler}
        if self._is_stream() or not of_order:
            owners["dataset"] = self.dataset
        return generators_in(**owners, collate_fn=None if of_order else self.collate_fn)

    def _own_generator(self) -> Generator | None:
        """Return the source of a shard's seeds, unless that is a default generator."""
        return next(iter(self._generators()), None)

    def _sized_state(self) -> EpochState:
        position = EpochState(worker_states=[{}] * self.num_workers)
        if self._is_stream():
            position.streams = self.num_workers
        else:
            with suppress(TypeError, NotImplementedError):  # a sampler need not have a length
                position.length = len(self._batcher())
        return position

    def _new_state(self, share: Share, pool: Pool | None) -> EpochState:
        """As in PyTorch, the order follows the sampler's generator and workers the loader's."""
        position, last = self._sized_state(), self._place
        planner = None if self._is_stream() else planner_of(self._batcher())
        source = planner.generator if planner is not None and planner._draws else self.generator
        position.seed = draw_seed(source if share.world == 1 else self._own_generator())
        is_apart = share.world == 1 and source is not self.generator
        position.worker_seed = draw_seed(self.generator) if is_apart else position.seed
        if pool is not None:
            pool.drain()
            position.worker_seed, position.worker_age = pool.seed, pool.age + 1
            position.worker_states = list(pool.states)
        elif self.persistent_workers and self._inherits and not last.seeds_each_batch:
            position.worker_seed, position.worker_age = last.worker_seed, last.worker_age + 1
            position.worker_states = list(last.worker_states)
        return position

    def _idle_pool(self) -> Pool | None:
        """Return the persistent workers, unless they have ended or an iteration needs them."""
        pool, reader = self._pool, self._reader and self._reader()
        if pool is None or not pool.stop.still_active() or (reader is not None and pool.waiting):
            return None
        if reader is not None:
            reader.close()
        return pool

    def _begin(self, share: Share) -> Iterator[Any]:
        if self.timeout and not self.num_workers:
            raise ArgumentError("DataLoader: a timeout needs num_workers above 0.")
        resumes, self._resumes = self._resumes, False
        if resumes and self._place.batches == self._place.length:
            return iter(())
        pool = self._idle_pool()
        self._place = copy.deepcopy(self._place) if resumes else self._new_state(share, pool)
        self._inherits = False
        epoch = Epoch(self, self._place, share, pool)
        if self.persistent_workers:
            self._pool, self._reader = epoch.pool, weakref.ref(epoch)
        return epoch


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
