"""One GPU's memory and kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nnframe.backends.cuda import (  # noqa: F401 (they register their kernels)
    attention,
    conv,
    device_count,
    elementwise,
    foreign,
    gather,
    generate,
    loss,
    norm,
    pool,
    product,
    recurrence,
    reduction,
    rnn,
    rows,
    sorting,
    sparse,
    transfer,
)
from nnframe.backends.cuda.allocator import CupyAllocator
from nnframe.backends.cuda.chain import Chain, Ordered, Role
from nnframe.backends.cuda.launch import KERNELS
from nnframe.backends.cuda.runtime import current_device, on_device, properties
from nnframe.core.device import Device
from nnframe.core.kernel import Backend, Call, Kernel, Launch, Memory, Moving, Runner
from nnframe.core.op import MAP
from nnframe.errors import DeviceError
from nnframe.ops.gather import GATHER, SCATTER
from nnframe.ops.loss import CROSS_ENTROPY
from nnframe.ops.rnn import RNN, RNN_GRAD

_ROLES = dict.fromkeys((GATHER, SCATTER, CROSS_ENTROPY), Role.RAISES)
_ROLES |= dict.fromkeys((RNN, RNN_GRAD), Role.EXCLUSIVE)


class Cuda(Backend):
    name = "cuda"
    kernels = KERNELS
    overlap = 4

    def __init__(self, index: int) -> None:
        self.index = index
        self.allocator: CupyAllocator = CupyAllocator(Device("cuda", index))
        card = properties(index)
        if card["major"] < 7:
            raise DeviceError(
                f"cuda:{index} ({card['name'].decode()}) has compute capability "
                f"{card['major']}.{card['minor']}, but nnframe needs 7.0 or later."
            )

    def allocate(self, nbytes: int) -> Memory:
        if current_device() != self.index:
            with on_device(self.index):
                return self.allocate(nbytes)
        return self.allocator.allocate(nbytes)

    def prepare(self, call: Call) -> Kernel | None:
        prepare = KERNELS.prepare.get(call.op, foreign.prepare)
        with on_device(self.index):
            kernel = prepare(call)
        if kernel is None:
            return None
        launch = self._from_any_device(kernel.launch)
        if isinstance(kernel, Ordered):
            return replace(kernel, launch=launch)
        role = Role.GUARDED if call.op is MAP and call.attrs.guarded else _ROLES.get(call.op)
        return Ordered(
            kernel.name, launch, kernel.workspace, kernel.reserve, kernel.capturable, role
        )

    def chain(self, launches: Sequence[Launch], moving: Sequence[Moving]) -> Runner:
        with on_device(self.index):
            return self._from_any_device(Chain(launches, moving, self.allocate))

    def _from_any_device(self, function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: Any) -> None:
            if current_device() == self.index:
                function(*arguments)
            else:
                with on_device(self.index):
                    function(*arguments)

        return call if device_count() > 1 else function
