"""Launches of single_block.cu: small recurrent layers, with a block for each sequence."""

from __future__ import annotations

from nnframe.backends.cuda.ops.rnn.persistent import has_tensor_cores
from nnframe.backends.cuda.runtime import nvrtc
from nnframe.backends.cuda.runtime.device import sm_count
from nnframe.backends.cuda.runtime.launch import Function, Launch, bind, compiled
from nnframe.backends.cuda.runtime.sizes import next_power_of_two
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.spec import Ints
from nnframe.ops.nn.recurrence import Pass

MAX_WEIGHTS = 64 * nvrtc.THREADS  # in a block's registers
MAX_SEQUENCES = 2  # for each SM if persistent.cu could run; otherwise 4 times as many


def _width(hidden: int) -> int:
    return max(next_power_of_two(hidden), 32)


def suits(how: Pass, dtype: DType, sizes: Ints) -> bool:
    """Return whether this kernel should run a layer of `sizes`: (steps, batch, hidden)."""
    _, batch, hidden = sizes
    fits = how.cell.gates * _width(hidden) ** 2 <= MAX_WEIGHTS
    most = MAX_SEQUENCES * sm_count() * (1 if has_tensor_cores(how, dtype) else 4)
    return fits and dtype.compute is dtypes.float32 and batch <= most


def function_for(how: Pass, dtype: DType, hidden: int, backward: bool) -> Function:
    name = "single_block_backward" if backward else "single_block_forward"
    kernel = f"{name}<{dtype.name}, nf::{how.cell.name}, {_width(hidden)}>"
    return compiled(nvrtc.read("single_block.cu"), kernel, nvrtc.FAST_DIVISION)


def plan(how: Pass, dtype: DType, sizes: Ints, backward: bool, words: int) -> Launch:
    """Return a launch on all the operands of recurrence.cuh."""
    _, batch, hidden = sizes
    return bind(function_for(how, dtype, hidden, backward), batch, words, *sizes, how.reverse)
