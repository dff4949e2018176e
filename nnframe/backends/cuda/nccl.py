"""Collectives on GPU memory, through CuPy's binding of NCCL. No test has run this on a GPU."""

from __future__ import annotations

import socket
from functools import cached_property
from typing import Any

from cupy.cuda import nccl

from nnframe.backends.cuda.runtime import Stream, get_current_stream, mark, on_device
from nnframe.core.spec import Spec
from nnframe.errors import DeviceError, DistributedError


class Link:
    """One GPU's end of a communicator. It has a stream of its own, to run beside the kernels.

    `ranks` is mpi4py's communicator, which introduces the ends to each other.
    """

    def __init__(self, index: int, ranks: Any) -> None:
        if not nccl.available:
            raise DeviceError(
                "collectives on a GPU need NCCL. Run pip install nvidia-nccl-cu13, "
                "or nvidia-nccl-cu12 beside cupy-cuda12x."
            )
        self.index, self.ranks = index, ranks
        with on_device(index):
            self.stream = Stream(non_blocking=True)

    @cached_property
    def communicator(self) -> Any:
        """Made at the first collective, when all ranks are known to be there."""
        cards = self.ranks.allgather((socket.gethostname(), on_device(self.index).pci_bus_id))
        if shared := [rank for rank, card in enumerate(cards) if cards.count(card) > 1]:
            raise DistributedError(
                f"the ranks {shared} share GPUs, and NCCL needs one for each. Start no more ranks "
                'on a machine than it has GPUs, and call distributed.init() before using "cuda".'
            )
        name = self.ranks.bcast(None if self.ranks.rank else nccl.get_unique_id())
        return nccl.NcclCommunicator(self.ranks.size, name, self.ranks.rank)

    def start(self, kind: str, root: int, address: int, spec: Spec) -> None:
        """Queue a collective in place, after the work that is now in the current stream."""
        communicator, stream = self.communicator, self.stream.ptr
        self.stream.wait_event(mark(get_current_stream()))
        if kind == "broadcast":
            communicator.broadcast(address, address, spec.nbytes, nccl.NCCL_UINT8, root, stream)
        elif kind == "gather":
            part = spec.nbytes // self.ranks.size
            own = address + self.ranks.rank * part
            communicator.allGather(own, address, part, nccl.NCCL_UINT8, stream)
        else:
            dtype, op = (getattr(nccl, f"NCCL_{name.upper()}") for name in (spec.dtype.name, kind))
            communicator.allReduce(address, address, spec.numel, dtype, op, stream)

    def wait(self, *words: int) -> None:
        """Have the current stream wait for all that has been started."""
        get_current_stream().wait_event(mark(self.stream))
