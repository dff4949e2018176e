"""One GPU's memory and kernels."""

from __future__ import annotations

from dataclasses import replace

from cupy.cuda import alloc

from nnframe.backends.cuda import (  # noqa: F401 (they register their kernels)
    conv,
    device_count,
    elementwise,
    gather,
    generate,
    library,
    loss,
    lstm,
    norm,
    pool,
    product,
    reduction,
    transfer,
)
from nnframe.backends.cuda.launch import KERNELS
from nnframe.backends.cuda.runtime import api, current_device, on_device, properties
from nnframe.core.kernel import Backend, Call, Kernel, Memory
from nnframe.errors import DeviceError


class Cuda(Backend):
    name = "cuda"
    kernels = KERNELS

    def __init__(self, index: int) -> None:
        self.index = index
        library.find("nvrtc", "NVRTC")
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
        try:
            memory: Memory = alloc(nbytes)
        except MemoryError:
            free, total = api.memGetInfo()
            raise MemoryError(
                f"cuda:{self.index} is out of memory: {nbytes:,} bytes were asked for, and "
                f"{free:,} of its {total:,} are free. Use a smaller batch or model."
            ) from None
        return memory

    def prepare(self, call: Call) -> Kernel | None:
        prepare = KERNELS.prepare.get(call.op)
        with on_device(self.index):
            kernel = prepare(call) if prepare else None
        return self._from_any_device(kernel) if kernel and device_count() > 1 else kernel

    def _from_any_device(self, kernel: Kernel) -> Kernel:
        def launch(*words: int) -> None:
            if current_device() == self.index:
                kernel.launch(*words)
            else:
                with on_device(self.index):
                    kernel.launch(*words)

        return replace(kernel, launch=launch)
