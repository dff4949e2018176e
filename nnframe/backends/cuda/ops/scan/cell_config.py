"""How a generated persistent kernel divides its work among blocks, and a model of its cost."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.backends.cuda.ops.rnn.persistent_config import Card
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, next_power_of_two
from nnframe.compiler.ir import Instruction
from nnframe.compiler.loop import RowBody
from nnframe.core.dtypes import DType
from nnframe.core.storage import Storage
from nnframe.ops.linalg.matmul import MATMUL

MAX_ROWS, MAX_SLICES = 16, 32
MAX_POINTS = 32 * THREADS  # of one nest or operand, as a thread holds its share in registers
POLLED = 8 * THREADS  # messages that a block waits for at once
STATIC_BYTES = 16 << 10  # of shared memory, for the tables of row reductions

# Rough times in nanoseconds on an H100. They only choose among right kernels.
NEST, EXCHANGE, LAUNCH = 300, 1800, 1800
PER_WEIGHT_BYTE, PER_PRODUCT = 1 / 200, 1 / 150  # in one block
PER_LIBRARY_PRODUCT = 1 / 20e3


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, 32) * 32


class GemmShape(NamedTuple):
    """The sizes of persistent_cell.cuh's `Gemm`."""

    dtype: DType
    depth: int
    width: int
    columns: int  # of a block
    slices: int
    rows: int

    @property
    def weight_bytes(self) -> int:
        return aligned(ceil_div(self.depth, 4) * 4 * self.columns * self.dtype.itemsize)

    @property
    def scratch_bytes(self) -> int:
        count = ceil_div(self.depth, 4) * 4 + self.slices * self.columns
        return aligned(self.rows * count * self.dtype.compute.itemsize)

    @property
    def mail_bytes(self) -> int:
        return aligned(2 * self.rows * (self.depth + self.width) * self.dtype.compute.itemsize)


class CellConfig(NamedTuple):
    body: RowBody
    blocks: int  # of a group
    rows: int

    def gemm(self, step: Instruction) -> GemmShape:
        (depth, width), dtype = step.inputs[1].spec.shape, step.inputs[1].spec.dtype
        quads = ceil_div(width, 4 * self.blocks)
        slices = max(min(THREADS // quads, ceil_div(depth, 4), MAX_SLICES), 1)
        return GemmShape(dtype, depth, width, 4 * quads, slices, self.rows)

    @property
    def gemms(self) -> list[GemmShape]:
        return [self.gemm(step) for step in self.body.instructions if step.op is MATMUL]

    @property
    def shared_bytes(self) -> int:
        values = sum(aligned(storage.nbytes) for storage in values_of(self.body))
        return values + sum(gemm.weight_bytes + gemm.scratch_bytes for gemm in self.gemms)

    @property
    def groups_needed(self) -> int:
        return ceil_div(self.body.rows, self.rows)

    def nanoseconds(self, card: Card) -> float:
        """Estimate the time of one step of the whole batch."""
        each = float(NEST * len(self.body.instructions))
        for gemm in self.gemms:
            products = gemm.depth * gemm.columns * self.rows
            each += max(PER_WEIGHT_BYTE * gemm.weight_bytes, PER_PRODUCT * products)
            each += EXCHANGE * ceil_div(self.rows * gemm.depth, POLLED) * (self.blocks > 1)
        resident = min(card.shared_bytes // self.shared_bytes, 2) if self.blocks == 1 else 1
        return ceil_div(self.groups_needed, card.sm_count * resident // self.blocks) * each


def values_of(body: RowBody) -> list[Storage]:
    """Return the storages that a block keeps whole: all but the weights."""
    refs = (
        x
        for step in body.instructions
        for k, x in enumerate(step.operands)
        if not (x.spec.immediate or (step.op is MATMUL and k == 1))
    )
    return list(dict.fromkeys(x.storage for x in refs))


def best_config(body: RowBody, card: Card) -> CellConfig | None:
    """Return the fastest configuration that fits, unless separate launches would be faster."""
    gemms = [step for step in body.instructions if step.op is MATMUL]
    configs = []
    for blocks in (1 << n for n in range(card.sm_count.bit_length() if gemms else 1)):
        most = min(
            next_power_of_two(ceil_div(body.rows, card.sm_count // blocks)), blocks, MAX_ROWS
        )
        configs += [CellConfig(body, blocks, 1 << n) for n in range(most.bit_length())]
    fitting = [x for x in configs if x.shared_bytes <= card.shared_bytes - STATIC_BYTES]
    best = min(fitting, key=lambda config: config.nanoseconds(card), default=None)
    products = body.rows * sum(step.inputs[1].spec.numel for step in gemms)
    apart = LAUNCH * (len(body.instructions) + len(gemms)) + PER_LIBRARY_PRODUCT * products
    return best if best and best.nanoseconds(card) < apart else None
