"""A model of which each rank has a copy, kept the same by averaging the gradients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any
from weakref import WeakValueDictionary

from nnframe._utils.pytree import tree_map_only
from nnframe.core import edits
from nnframe.core.device import DeviceLike
from nnframe.core.modes import BackwardListener, thread
from nnframe.core.node import Node
from nnframe.core.tensor import Tensor
from nnframe.distributed.buckets import MIB, Reducer, buckets, copy_from_rank_0
from nnframe.distributed.collectives import gathered_objects
from nnframe.distributed.process_group import current_communicator
from nnframe.distributed.sync_batch_norm import SyncBatchNorm
from nnframe.errors import ArgumentError, DistributedError, DTypeError, refuse
from nnframe.nn.modules.module import Module


def check_same(module: Module) -> None:
    """Raise on all ranks unless their models have the same tensors."""
    own = [
        f"{name}, {x.dtype.name}{list(x.shape)} on {x.device.type}{', trained' * x.requires_grad}"
        for name, x in (*module.named_parameters(), *module.named_buffers())
    ]
    first, *others = gathered_objects(own, "the start of DataParallel")
    for rank, other in enumerate(others, 1):
        for ours, theirs in zip_longest(first, other, fillvalue="nothing more"):
            if ours != theirs:
                raise DistributedError(
                    f"DataParallel: the ranks' models differ. Rank 0 has {ours}; "
                    f"there rank {rank} has {theirs}. Build the same model on all."
                )


class _Members:
    """A cache of the model's buckets and buffers, which take milliseconds to find."""

    found_at: int | None = None

    def refresh(self, module: Module, first: float, limit: float) -> None:
        if self.found_at != edits.count:
            self.found_at = edits.count
            trained = [p for p in module.parameters() if p.requires_grad]
            self.buckets = buckets(reversed(trained), first, limit)
            self.buffers = [x for x in module.buffers() if not x._is_wrapper]
            self.has_norms = any(isinstance(layer, SyncBatchNorm) for layer in module.modules())


class _Listener(BackwardListener):
    def hooks_for(self, leaves: Callable[[], Collection[Node]]) -> list[Reducer]:
        if not wrappers:
            return []
        return [hook for wrapper in wrappers.values() if (hook := wrapper._follow(leaves()))]


wrappers: WeakValueDictionary[int, DataParallel] = WeakValueDictionary()  # by their models' ids
_Listener().__enter__()


class DataParallel(Module):
    """Starts from rank 0's weights. After each backward, all ranks have the average gradient, and
    rank 0's buffers. It is PyTorch's DistributedDataParallel, and finds unused parameters itself.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        forward_sync_buffers: bool | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        refuse("DataParallel", process_group=process_group, **others)
        if not isinstance(module, Module):
            raise DTypeError(f"DataParallel: expected a Module, not {type(module).__name__}.")
        if device_ids and len(device_ids) > 1:
            raise ArgumentError(
                f"DataParallel: a rank has one device, not {list(device_ids)}. "
                "Start a rank for each GPU, with mpiexec."
            )
        if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
            raise ArgumentError(f"DataParallel: bucket_cap_mb cannot be {bucket_cap_mb}.")
        self.module, self.device_ids, self.static_graph = module, device_ids, static_graph
        wanted = broadcast_buffers if forward_sync_buffers is None else forward_sync_buffers
        self.broadcast_buffers = wanted is not False
        # By default the first bucket is small, so that it leaves early.
        self._first, self._limit = (
            (mib if bucket_cap_mb is None else bucket_cap_mb) * MIB for mib in (1, 25)
        )
        self._members = _Members()
        self.require_backward_grad_sync = self._forward_wanted_sync = True
        if current_communicator() and init_sync:
            check_same(module)
            buffers = () if broadcast_buffers is False else module.buffers()
            copy_from_rank_0([*module.parameters(), *buffers], self._limit, "the weights")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if thread.grad and current_communicator():
            wrappers[id(self.module)] = self  # in place of any earlier wrapper
            if self._forward_wanted_sync != self.require_backward_grad_sync:
                self._forward_wanted_sync = self.require_backward_grad_sync
        if self.device_ids:
            device = self.device_ids[0]
            args, kwargs = tree_map_only(Tensor, lambda x: x.to(device), (args, kwargs))
        return self.module(*args, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients add up on each rank by itself, until the first step outside the block."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        """Lightning asks for PyTorch's hints on tuning, of which there are none."""
        return {}

    def _follow(self, leaves: Collection[Node]) -> Reducer | None:
        if not (self.require_backward_grad_sync and self._forward_wanted_sync):
            return None
        members = self._members
        members.refresh(self.module, self._first, self._limit)
        if not any(p._edge and p._edge[0] in leaves for group in members.buckets for p in group):
            return None
        refuse("backward through DataParallel", create_graph=thread.grad)
        # Among a norm's collectives, a bucket's turn would depend on which parameters a rank used.
        expected = None if members.has_norms else leaves
        return Reducer(members.buckets, expected, id(self), self._share_buffers)

    def _share_buffers(self) -> None:
        """Broadcast the buffers, but keep their versions: a retained tape may have saved them."""
        if self.broadcast_buffers:
            buffers = self._members.buffers
            versions = [x._storage.version for x in buffers]
            copy_from_rank_0(buffers, self._limit, "the buffers")
            for x, version in zip(buffers, versions):
                x._storage.version = version
