"""The CUDA back end of one GPU, which ties its allocator, kernels and graph cache together."""

# ruff: noqa: F401 (importing a module of kernels registers them)

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from nnframe.backends.cuda import device_count
from nnframe.backends.cuda.libs import cusparse
from nnframe.backends.cuda.ops import creation, cross_entropy, cupy_fallback, pool, race
from nnframe.backends.cuda.ops.attention import flash_attention
from nnframe.backends.cuda.ops.conv import convolution
from nnframe.backends.cuda.ops.elementwise import loop_nest, map
from nnframe.backends.cuda.ops.indexing import gather_scatter, search, sort
from nnframe.backends.cuda.ops.matmul import gemm, gemm_nest
from nnframe.backends.cuda.ops.norm import channel_norm, row_norm
from nnframe.backends.cuda.ops.reduce import cumsum, reduction
from nnframe.backends.cuda.ops.rnn import layer, recurrence
from nnframe.backends.cuda.ops.scan import loop, scan_nest
from nnframe.backends.cuda.runtime import device_assert, library, nvrtc, scalar_read, transfer
from nnframe.backends.cuda.runtime.allocator import CupyAllocator
from nnframe.backends.cuda.runtime.device import (
    capability,
    current_device,
    get_current_stream,
    on_device,
    properties,
    synchronize,
)
from nnframe.backends.cuda.runtime.graph_cache import GraphCache, Hazard, OrderedKernel
from nnframe.backends.cuda.runtime.launch import KERNELS
from nnframe.backends.cuda.runtime.recording import record
from nnframe.core.device import Device
from nnframe.core.dtypes import DType
from nnframe.core.op import MAP
from nnframe.core.primitives import TRANSFER
from nnframe.core.runtime.backend import (
    Backend,
    Call,
    DynamicAddress,
    Kernel,
    Launch,
    Memory,
    Runner,
)
from nnframe.core.runtime.native import Entry
from nnframe.errors import DeviceError
from nnframe.ops.assertion import ASSERT
from nnframe.ops.compiler_ops import GEMM_NEST
from nnframe.ops.indexing.gather_scatter import GATHER, SCATTER
from nnframe.ops.nn.cross_entropy import CROSS_ENTROPY
from nnframe.ops.nn.rnn import RNN, RNN_GRAD

_HAZARDS = dict.fromkeys((GATHER, SCATTER, CROSS_ENTROPY, ASSERT), Hazard.SETS_ASSERT_FLAG)
_HAZARDS |= dict.fromkeys((RNN, RNN_GRAD), Hazard.EXCLUSIVE)


def _with_hazard(call: Call, kernel: Kernel) -> OrderedKernel:
    if isinstance(kernel, OrderedKernel):
        return kernel
    is_guarded = call.op is MAP and call.attrs.guarded
    hazard = Hazard.READS_ASSERT_FLAG if is_guarded else _HAZARDS.get(call.op)
    return OrderedKernel(
        kernel.name, kernel.launch, kernel.workspace, kernel.reserve, kernel.capturable, hazard
    )


class Cuda(Backend):
    name = "cuda"
    kernels = KERNELS
    overlap, launch_cost, scalar_cost = 4, 4e6, 0.15
    is_asynchronous = has_costly_launches = has_flash_attention = has_loop_nests = True
    prefers_aligned_gemms = prefers_channels_last_weights = prefers_wide_channels = True

    def __init__(self, index: int) -> None:
        self.index = index
        self.allocator: CupyAllocator = CupyAllocator(Device("cuda", index))
        card = properties(index)
        if card["major"] < 7:
            raise DeviceError(
                f"cuda:{index} ({card['name'].decode()}) has compute capability "
                f"{card['major']}.{card['minor']}, but nnframe needs 7.0 or later."
            )
        major, minor = nvrtc.version()
        library.require_driver("NVRTC", "nvidia-cuda-nvrtc", 1000 * major)
        if capability() < min(nvrtc.architectures()):
            raise DeviceError(
                f"cuda:{index} ({card['name'].decode()}) needs CUDA 12, as NVRTC {major}.{minor} "
                f"does not compile for it. {library.FOR_VOLTA}"
            )
        atexit.register(self._report_unread, os.getpid())

    def _report_unread(self, process: int) -> None:
        """Raise a device-side error that no read has reported by the end of the program."""
        has_failed = hasattr(sys, "last_value")  # then a collective might wait for ever
        if os.getpid() == process and not has_failed:  # CUDA does not work in a forked child
            with on_device(self.index):
                synchronize()
            device_assert.check(self.index)

    def allocate(self, nbytes: int) -> Memory:
        return self.allocator(nbytes)

    @cached_property
    def allocation(self) -> Entry:
        return Entry(self.allocator)

    def scalar_reader(self, dtype: DType) -> Callable[[int], Any]:
        return scalar_read.reader(self.index, dtype)

    def prepare(self, call: Call) -> Kernel | None:
        prepare = KERNELS.prepare.get(call.op, cupy_fallback.prepare)
        if call.op is TRANSFER:  # it loads no code, and eviction itself needs it
            kernel = prepare(call)
            return kernel and replace(kernel, launch=self._from_any_device(kernel.launch))
        with on_device(self.index), self.allocator.headroom():
            kernel = prepare(call)
        return kernel and self._recorded(_with_hazard(call, kernel))

    def _recorded(self, kernel: OrderedKernel) -> Kernel:
        """Record a kernel at its first launch, which loads its code and so needs room for that.

        One that is not capturable stays in Python, and gets room each time, as it allocates.
        """
        launch, routine = kernel.launch, None

        def first(*words: int) -> None:
            nonlocal routine
            if routine is not None:
                routine(*words)
                return
            with self.allocator.headroom():
                if not kernel.capturable:
                    launch(*words)
                    return
                (recording := record(launch, len(words)))(*words)
            routine = recording
            object.__setattr__(result, "launch", routine)

        included = None if kernel.collective else launch
        result = replace(kernel, launch=self._from_any_device(first), unrecorded=included)
        return result

    def splits_of(self, call: Call) -> int:
        if call.op is GEMM_NEST:
            return gemm_nest.row_tiles(call)
        with on_device(self.index):
            return loop_nest.Plan(call).splits()

    def queue(self) -> int:
        return int(get_current_stream(self.index).ptr)

    def make_runner(self, launches: Sequence[Launch], dynamic: Sequence[DynamicAddress]) -> Runner:
        with on_device(self.index):
            return self._from_any_device(GraphCache(launches, dynamic, self.allocator))

    def _from_any_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> None:
            if current_device() == self.index:
                function(*arguments)
            else:
                with on_device(self.index):
                    function(*arguments)

        return call if device_count() > 1 else function
