"""Data-parallel training in the Trainer: all ranks together take the steps that one would."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

from nnframe import distributed
from nnframe._utils.pytree import tree_flatten, tree_unflatten
from nnframe.core import dtypes
from nnframe.core.device import CPU, Device
from nnframe.core.tensor import Tensor
from nnframe.distributed.collectives import gathered_objects
from nnframe.distributed.launcher import check_launcher
from nnframe.distributed.parallel import wrappers
from nnframe.distributed.sync_batch_norm import left_out
from nnframe.errors import ArgumentError, DistributedError
from nnframe.nn.modules.module import Module
from nnframe.ops.io.interop import tensor
from nnframe.ops.random import initial_seed, manual_seed
from nnframe.optim.optimizer import Optimizer
from nnframe.training import batches
from nnframe.training.checkpoint.fingerprint import Fingerprint, same_data
from nnframe.training.checkpoint.loop_state import LoopState
from nnframe.training.checkpoint.rng_state import RngState
from nnframe.training.layout import HOW_TO_TELL, Layout
from nnframe.training.measures.running_sums import RunningSums, measures_of, merged
from nnframe.training.steps import device_of
from nnframe.utils.data import DataLoader, DistributedSampler
from nnframe.utils.data.dataloader import Shard
from nnframe.utils.data.fetch import Share

T = TypeVar("T")


class Ranks:
    """The Trainer's collectives. All ranks call each in the same order; one rank skips them."""

    def __init__(self, parts: Iterable[Any], optimizer: Optimizer | None, loop: LoopState) -> None:
        check_launcher()
        self.rank, self.world, self.loop = distributed.rank(), distributed.world_size(), loop
        self.modules = [part for part in parts if isinstance(part, Module) and self.world > 1]
        self.layout = Layout(Module())  # that of the pass under way
        self.copies: list[distributed.DataParallel] = []
        known = {p for module in self.modules for p in module.parameters()}
        if self.modules and optimizer and not known.issuperset(optimizer._parameters()):
            raise ArgumentError(
                "Trainer: the optimizer has a parameter that the ranks would not share. Make it "
                "a part of the model or the loss, or of a module in `state`."
            )
        if self.modules and not distributed.is_initialized():
            distributed.init()
            for module in self.modules:  # "cuda:0" would put all ranks on one GPU
                if device_of(module) is not CPU:
                    module.cuda()

    def gathered(self, value: T, what: str) -> list[T]:
        return gathered_objects(value, f"the Trainer's {what}") if self.world > 1 else [value]

    def check_same(self, data: Fingerprint, what: str) -> None:
        first, *others = self.gathered(data, f"{what} data")
        for rank, other in enumerate(others, 1):
            if not same_data(first, other):
                raise DistributedError(
                    f"Trainer: ranks 0 and {rank} have different {what} data, or different splits "
                    "of it. Pass all ranks the same, and seed whatever makes or splits it alike on "
                    "all, as with nnframe.manual_seed(0)."
                )

    def share_weights(self) -> list[distributed.DataParallel]:
        """Broadcast rank 0's weights, except for a model that the user has wrapped already."""
        kind = distributed.DataParallel
        return [x if isinstance(x, kind) else kind(x) for x in self.modules]

    @contextmanager
    def fitting(self, running: RunningSums) -> Iterator[None]:
        """Inside, backward averages the gradients. Any checkpoint has been loaded."""
        if len(set(steps := self.gathered(self.loop.step, "start"))) > 1:
            raise DistributedError(
                f"Trainer: the ranks would resume after {steps} updates. "
                "The checkpoint must be in a folder that all their machines can read."
            )
        if self.rank:
            running.clear()
        self.copies = self.share_weights()
        wrappers.update((id(copy.module), copy) for copy in self.copies)
        try:
            yield
        finally:
            for copy in set(self.copies).difference(self.modules):
                wrappers.pop(id(copy.module), None)
            self.copies = []

    def shares(self, loader: Any, begin: Callable[[Any], Iterator[Any]] = iter) -> Iterator[Any]:
        """Yield this rank's part of each batch that `begin` gives, or None where that is empty."""
        if self.world == 1:
            return begin(loader)
        self._adopt_draws(loader)
        batcher = getattr(loader, "batch_sampler", None)
        samplers = batcher, *(getattr(owner, "sampler", None) for owner in (loader, batcher))
        if shared := [x for x in samplers if getattr(x, "num_replicas", 1) > 1]:
            if len(set(self.gathered(getattr(shared[0], "seed", None), "sampler"))) > 1:
                raise DistributedError(
                    "Trainer: the ranks' samplers have different seeds, so their shares would "
                    "overlap. Give all the same."
                )
            own = Share(self.rank, self.world, is_whole=True)  # for augmentation of its own
            return begin(Shard(loader, own) if isinstance(loader, DataLoader) else loader)
        if isinstance(loader, DataLoader) and loader._batches:
            return begin(loader.shard(self.rank, self.world))
        if isinstance(loader, DataLoader):  # all ranks must make rank 0's batches
            loader = Shard(loader, Share(0, self.world, is_whole=True))
        return map(self._cut, begin(loader))

    def each_once(self, loader: Any) -> Iterator[Any]:
        """Do as `shares`, without the items that a DistributedSampler repeats as padding."""
        sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        rest = self.shares(loader, lambda own: own)
        if self.world > 1 and isinstance(sampler, DistributedSampler):
            own = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
            lists = list(loader.batch_sampler)
            if sum(map(len, lists)) > own:
                lists = [x for x in (*lists[:-1], lists[-1][:-1]) if x]
                names = "num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context"
                options = {name: getattr(loader, name) for name in names}
                return iter(DataLoader(loader.dataset, batch_sampler=lists, **options))
        return iter(rest)

    def _adopt_draws(self, loader: Any) -> None:
        """Let rank 0's random numbers decide the order."""
        generator = loader._own_generator() if isinstance(loader, DataLoader) else None
        own = RngState().state_dict(), generator.get_state() if generator else None
        randomness, state = self.gathered(None if self.rank else own, "epoch")[0] or own
        if self.rank:
            RngState().load_state_dict(randomness)
            if generator and state is not None:
                generator.set_state(state)
        self.seed = initial_seed()

    def _cut(self, batch: Any) -> Any:
        batch = batches.moved(batch, device_of(self.modules[0]))
        batches.size(batch)  # raises if it has no tensor
        self.layout.see(batch)
        tensors, structure = tree_flatten(batch, Tensor)
        dims, *others = self.layout.of_batches([batch])
        sizes = {x.shape[dim] for x, dim in zip(tensors, dims) if x.ndim}
        has_lists = (lists := self.layout.lists(batch)) and not lists.is_whole
        if others or has_lists or len(sizes) > 1 or len(dims) != len(tensors):
            raise ArgumentError(
                f"Trainer: the ranks cannot share a batch of {[x._spec for x in tensors]}, as no "
                "one dim is known to have its items. Use a DataLoader with a batch_size, which "
                f"shares out the items. {HOW_TO_TELL if others or len(sizes) == 1 else ''}".rstrip()
            )
        part = Share(self.rank, self.world).of(*sizes)
        own = [x[(slice(None),) * dim + (part,)] if x.ndim else x for x, dim in zip(tensors, dims)]
        return tree_unflatten(own, structure) if part.start < part.stop else None

    def filled(self, group: Sequence[Any], device: Device) -> list[tuple[Any, bool]]:
        """Return the batches of one update, each with whether it counts.

        A rank whose share is empty must still come to each collective, so it borrows rank 0's.
        """
        if self.world == 1:
            return [(batch, True) for batch in group]
        held = self.gathered([x is not None for x in group], "next update")
        if self.rank:  # its dropout is its own, and yet follows from rank 0's checkpoint
            manual_seed(hash((self.seed, self.loop.step, self.rank)))
        result = []
        for batch, have in zip(group, zip(*held, strict=True)):
            if not all(have):
                spare = self.gathered(
                    None if self.rank else batches.moved(batch, CPU), "short batch"
                )
                batch = batches.moved(spare[0], device) if batch is None else batch
            result.append((batch, have[self.rank]))
        return result

    def step(self, counts: bool, is_last: bool) -> AbstractContextManager[None]:
        return self._step(counts, is_last) if self.copies else nullcontext()

    @contextmanager
    def _step(self, counts: bool, is_last: bool) -> Iterator[None]:
        with ExitStack() as stack:
            for copy in self.copies:
                if not is_last:
                    stack.enter_context(copy.no_sync())
                if not counts:
                    stack.enter_context(left_out(copy))
            yield

    def means(self, running: RunningSums, revisions: Collection[str] = ()) -> dict[str, float]:
        """Return the measures over all ranks. The sums move to rank 0, which saves them."""
        if self.world == 1:
            return running.means(revisions)
        rows: dict[str, list[list[float]]] = defaultdict(list)
        for state in self.gathered(running.state_dict(), "measures"):
            for key, row in state.items():
                rows[key].append(row)
        sums = {
            key: merged(json.loads(key)[1], tensor(each, dtype=dtypes.float64)).tolist()
            for key, each in rows.items()
        }
        running.load_state_dict({} if self.rank else sums)
        return measures_of(sums, revisions)

    def interrupted(self, signals: list[int], epochs: int) -> bool:
        """Return whether any rank has had a signal, and pass signals and `stop` on to all ranks."""
        if self.world == 1:
            return bool(signals)
        news = self.gathered((signals[:1], self.loop.stopped_for), "end of an update")
        if any(stopped_for == epochs for _, stopped_for in news):
            self.loop.stopped_for = epochs
        heard = [number for numbers, _ in news for number in numbers]
        if not signals:
            signals += heard[:1]
        return bool(heard)
