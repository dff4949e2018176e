"""Collectives on GPU memory, through CuPy's binding of NCCL."""

from __future__ import annotations

import ctypes
import os
import socket
from collections.abc import Hashable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from cupy.cuda import nccl

from nnframe.backends.cuda.runtime.device import (
    Stream,
    api,
    get_current_stream,
    on_device,
    record_event,
)
from nnframe.backends.cuda.runtime.graph_cache import Hazard, OrderedKernel
from nnframe.backends.cuda.runtime.launch import Launch
from nnframe.backends.cuda.runtime.recording import in_python
from nnframe.core.spec import Spec
from nnframe.errors import DeviceError, DistributedError

if TYPE_CHECKING:
    from nnframe.distributed.communicator import Communicator


class NcclCommunicator:
    """One GPU's NCCL communicator, which is set up over `mpi`, that of the same ranks.

    Collectives overlap other kernels: in a graph as a branch, and otherwise on their own stream.
    """

    def __init__(self, index: int, mpi: Communicator) -> None:
        if not nccl.available:
            raise DeviceError(
                "collectives on a GPU need NCCL. Run pip install nvidia-nccl-cu13, "
                "or nvidia-nccl-cu12 beside cupy-cuda12x."
            )
        self.index, self.mpi, self.ranks = index, mpi, mpi.comm
        with on_device(index):
            self.stream = Stream(non_blocking=True)

    @cached_property
    def communicator(self) -> Any:
        """Create the communicator at the first collective, which all ranks are known to reach."""
        host = os.environ.get("NCCL_HOSTID", socket.gethostname())  # as NCCL tells machines apart
        cards = self.ranks.allgather((host, api.deviceGetPCIBusId(self.index)))
        if shared := [rank for rank, card in enumerate(cards) if cards.count(card) > 1]:
            raise DistributedError(
                f"the ranks {shared} share GPUs, and NCCL needs one for each. Start no more ranks "
                'on a machine than it has GPUs, and call distributed.init() before using "cuda".'
            )
        name = self.ranks.bcast(None if self.ranks.rank else nccl.get_unique_id())
        communicator = nccl.NcclCommunicator(self.ranks.size, name, self.ranks.rank)
        # It is never destroyed, as that would wait for every graph that holds a collective to be.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(communicator))
        return communicator

    def _queue(self, kind: str, root: int, spec: Spec, address: int, stream: int) -> None:
        communicator = self.communicator
        if kind == "broadcast":
            communicator.broadcast(address, address, spec.nbytes, nccl.NCCL_UINT8, root, stream)
        elif kind == "gather":
            part = spec.nbytes // self.ranks.size
            own = address + self.ranks.rank * part
            communicator.allGather(own, address, part, nccl.NCCL_UINT8, stream)
        else:
            dtype, op = (getattr(nccl, f"NCCL_{name.upper()}") for name in (spec.dtype.name, kind))
            communicator.allReduce(address, address, spec.numel, dtype, op, stream)

    def collective(
        self, kind: str, root: int, spec: Spec, description: str, waits: bool
    ) -> OrderedKernel:
        """Return an in-place collective. Unless it `waits`, a `wait_kernel` has to follow it."""
        queue = partial(self._queue, kind, root, spec)

        def launch(address: int, same: int) -> None:
            if (current := get_current_stream()).is_capturing():
                queue(address, current.ptr)
                return
            self.stream.wait_event(record_event(current))
            self.mpi.run(description, partial(queue, address, self.stream.ptr))
            if waits:
                self._wait()

        return self._kernel(kind, launch, description)

    def wait_kernel(self) -> OrderedKernel:
        return self._kernel("wait", self._wait, "")

    def _kernel(self, name: str, launch: Launch, description: str) -> OrderedKernel:
        return OrderedKernel(
            f"NCCL {name}",
            in_python(launch),
            hazard=Hazard.EXCLUSIVE,
            collective=(description, self._agree),
        )

    def _wait(self, *words: int) -> None:
        if not (current := get_current_stream()).is_capturing():
            current.wait_event(record_event(self.stream))

    def _agree(self, description: str, number: int) -> Hashable | None:
        self._wait()  # for what was started before the graph
        return self.mpi.agree(description, number)
