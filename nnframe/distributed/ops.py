"""Collectives as ops, which work in place on one flat buffer, and the packing of such buffers."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from nnframe.compiler.recorded import Recorded
from nnframe.core.device import CPU, Device
from nnframe.core.dispatch import allocate
from nnframe.core.modes import using
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call, Kernel, backend_of
from nnframe.core.spec import Ints, Spec
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.core.writes import write
from nnframe.distributed.communicator import Communicator
from nnframe.distributed.process_group import current_communicator


class Exchange(NamedTuple):
    """The attributes of a collective op."""

    kind: str  # SUM, PROD, MIN or MAX; "broadcast"; or "gather", where rank i has filled part i
    what: str  # in words that are the same on all ranks
    root: int = 0
    key: Hashable = None  # with one it runs in the background, until `wait` gets the same


def _communicator() -> Communicator:
    communicator = current_communicator()
    assert communicator is not None
    return communicator


def _description(call: Call) -> str:
    return f"{call.attrs.what} ({call.inputs[0]} on {call.inputs[0].device.type})"


def _over_mpi(exchange: Exchange, x: Array) -> Array:
    comm, mpi = _communicator().comm, _communicator().mpi
    if exchange.kind == "broadcast":
        comm.Bcast(x.ravel().view(np.uint8), exchange.root)
    elif exchange.kind == "gather":
        comm.Allgather(mpi.IN_PLACE, x.ravel().view(np.uint8))
    else:
        comm.Allreduce(mpi.IN_PLACE, x, getattr(mpi, exchange.kind))
    return x


def _reference(call: Call, x: Array) -> Array:
    if call.attrs.key is None:
        return _communicator().run(_description(call), partial(_over_mpi, call.attrs, x))
    # The thread gets a copy, as an error may free the buffer before anything waits for it.
    _communicator().start(
        call.attrs.key, _description(call), partial(_over_mpi, call.attrs, x.copy())
    )
    return x


COLLECTIVE = Op("collective", lambda attrs, x: x, _reference, has_effect=True)
WAIT = Op(
    "wait", lambda key, x: x, lambda call, x: _communicator().result(call.attrs), has_effect=True
)


@cache
def _add_gpu_kernels(device: Device) -> None:
    from nnframe.backends.cuda.libs.nccl import NcclCommunicator  # it needs CuPy

    link = NcclCommunicator(device.index or 0, _communicator())

    def prepare(call: Call) -> Kernel:
        kind, _, root, key = call.attrs
        kernel: Kernel = link.collective(
            kind, root, call.inputs[0], _description(call), key is None
        )
        return kernel

    kernels = backend_of(device).kernels
    kernels.register(COLLECTIVE)(prepare)
    kernels.register(WAIT)(lambda call: link.wait_kernel())


def communicate(flat: Tensor, exchange: Exchange) -> Tensor:
    """Run a collective on a fresh, dense buffer."""
    if current_communicator():
        if flat.device is not CPU:
            _add_gpu_kernels(flat.device)
        with using(grad=False):
            write(flat, COLLECTIVE, (flat,), exchange)
    return flat


def wait(flat: Tensor, key: Hashable) -> Tensor:
    return write(flat, WAIT, (flat,), key)


def parts(flat: Tensor, shapes: Sequence[Ints]) -> list[Tensor]:
    sizes = list(map(math.prod, shapes))
    starts = accumulate(sizes, initial=0)
    return [flat[at : at + n].view(shape) for at, n, shape in zip(starts, sizes, shapes)]


def buffer_for(like: Spec, shapes: Sequence[Ints]) -> Tensor:
    return allocate(like.new((sum(map(math.prod, shapes)),)))


@Recorded
def pack(*tensors: Tensor) -> Tensor:
    shapes = [x.shape for x in tensors]
    flat = buffer_for(tensors[0]._spec, shapes)
    for part, x in zip(parts(flat, shapes), tensors):
        part.copy_(x)
    return flat


@Recorded
def unpack(flat: Tensor, shapes: tuple[Ints, ...], *targets: Any) -> None:
    """Copy each part of a flat buffer to its target, unless that is None."""
    for part, target in zip(parts(flat, shapes), targets):
        if target is not None:
            target.copy_(part)
