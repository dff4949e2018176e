"""Collectives on GPU memory, through CuPy's binding of NCCL."""

from __future__ import annotations

import ctypes
import os
import socket
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any

from cupy.cuda import nccl

from nnframe.backends.cuda.runtime.device import Stream, api, get_current_stream, mark, on_device
from nnframe.backends.cuda.runtime.graph_cache import Ordered, Role
from nnframe.backends.cuda.runtime.launch import Launch
from nnframe.core.spec import Spec
from nnframe.errors import DeviceError, DistributedError


class Link:
    """One GPU's end of an NCCL communicator. `mpi` is the MPI `Communicator` of the same ranks.

    Collectives run beside the kernels: in a graph as a branch, and else on a stream of their own.
    """

    def __init__(self, index: int, mpi: Any) -> None:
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
        """Made at the first collective, when all ranks are known to be there."""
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

    def collective(self, kind: str, root: int, spec: Spec, words: str, waits: bool) -> Ordered:
        """A kernel that works in place. Unless it `waits`, a `waiting` kernel has to follow."""
        queue = partial(self._queue, kind, root, spec)

        def launch(address: int, same: int) -> None:
            if (current := get_current_stream()).is_capturing():
                queue(address, current.ptr)
                return
            self.stream.wait_event(mark(current))
            self.mpi.run(words, partial(queue, address, self.stream.ptr))
            if waits:
                self._wait()

        return self._kernel(kind, launch, words)

    def waiting(self) -> Ordered:
        return self._kernel("wait", self._wait, "")

    def _kernel(self, name: str, launch: Launch, words: str) -> Ordered:
        return Ordered(f"NCCL {name}", launch, role=Role.EXCLUSIVE, collective=(words, self._agree))

    def _wait(self, *words: int) -> None:
        if not (current := get_current_stream()).is_capturing():
            current.wait_event(mark(self.stream))

    def _agree(self, words: str, number: int) -> Hashable | None:
        self._wait()  # for what was started before the graph
        party: Hashable | None = self.mpi.agree(words, number)
        return party
