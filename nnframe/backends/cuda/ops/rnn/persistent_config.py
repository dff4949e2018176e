"""The launch configurations of persistent.cu, and a model of their cost."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

WARPS = 8
MAX_ITEMS = 512  # of a block, as their sums take registers
MAX_CLUSTER_SIZE = 16
SMS_PER_GPC = 18  # roughly; a cluster lies within one GPC, and can count on 16 of its SMs


class StepCost(NamedTuple):
    """The coefficients of a linear model of one time step, in nanoseconds."""

    base: float
    grid: float  # extra for a cooperative grid
    per_item: float
    per_mma: float  # for each of a warp's tensor-core instructions
    per_cluster_kib: float  # exchanged through distributed shared memory
    per_grid_kib: float  # exchanged through global memory
    per_spilled_kib: float  # of weights in shared memory


# Fitted to the times of some 130 configurations on an H100. The forward `grid` includes a penalty
# of 165, as no other kernel can run beside a cooperative grid.
FORWARD_COST = StepCost(
    base=400,
    grid=400,
    per_item=1.8,
    per_mma=5.9,
    per_cluster_kib=42,
    per_grid_kib=21,
    per_spilled_kib=1.6,
)
BACKWARD_COST = StepCost(
    base=340,
    grid=420,
    per_item=1.0,
    per_mma=3.8,
    per_cluster_kib=37,
    per_grid_kib=46,
    per_spilled_kib=3.7,
)


class Card(NamedTuple):
    sm_count: int
    shared_bytes: int  # that a block may have
    has_clusters: bool


class Problem(NamedTuple):
    batch: int
    hidden: int
    itemsize: int
    backward: bool


class LaunchConfig(NamedTuple):
    problem: Problem
    units: int  # of a block
    tiles: int  # of 8 sequences
    clustered: bool

    @property
    def blocks(self) -> int:
        return -(-self.problem.hidden // self.units)

    @property
    def items(self) -> int:
        return 8 * self.tiles * self.units

    @property
    def groups_needed(self) -> int:
        """The number of groups of blocks that would take the whole batch at once."""
        return -(-self.problem.batch // (8 * self.tiles))

    @property
    def fragments(self) -> int:
        """The number of weight fragments of each warp."""
        rows, depth = (32, 4) if self.problem.backward else (16, 8)
        return -(-self.blocks * self.units // (rows * WARPS)) * self.units // depth

    @property
    def in_registers(self) -> int:
        """The number of a warp's fragments that stay in registers."""
        registers = 128 if self.items <= 256 else 96
        return min(self.fragments, registers // (4 * self.problem.itemsize))

    @property
    def buffer_bytes(self) -> int:
        return -(-self.blocks * self.units // 16) * 16 * 8 * self.tiles * 4

    @property
    def spilled_bytes(self) -> int:
        return (self.fragments - self.in_registers) * 32 * 16 * self.problem.itemsize * WARPS

    @property
    def shared_bytes(self) -> int:
        gates = 8 * self.tiles * (self.units + 4) * 4 * self.problem.itemsize
        own = gates if self.problem.backward else WARPS * self.items * 16
        return own + 2 * self.buffer_bytes * self.clustered + self.spilled_bytes + 32

    @property
    def workspace_bytes(self) -> int:
        """The global memory that one group of blocks exchanges its values through."""
        buffers = self.blocks if self.problem.backward else 1
        return 0 if self.clustered else 2 * buffers * self.buffer_bytes

    def template_argument(self) -> str:
        exchange = "ClusterExchange" if self.clustered else "GridExchange"
        sizes = (self.units, self.tiles, self.blocks, self.in_registers, self.shared_bytes)
        return f"Config<{', '.join(map(str, sizes))}, {exchange}>"

    def estimated_groups(self, card: Card) -> int:
        """Estimate how many groups of blocks run at once, without compiling the kernel."""
        if self.clustered:
            return max(card.sm_count // SMS_PER_GPC, 1) * (MAX_CLUSTER_SIZE // self.blocks)
        return card.sm_count // self.blocks

    def nanoseconds(self, card: Card) -> float:
        """Estimate the time of one step of the whole batch."""
        cost = BACKWARD_COST if self.problem.backward else FORWARD_COST
        per_kib = cost.per_cluster_kib if self.clustered else cost.per_grid_kib
        each = (
            cost.base
            + cost.grid * (not self.clustered)
            + cost.per_item * self.items
            + cost.per_mma * (self.fragments * self.problem.itemsize * self.tiles)
            + per_kib * (self.buffer_bytes / 1024)
            + cost.per_spilled_kib * (self.spilled_bytes / 1024)
        )
        return -(-self.groups_needed // self.estimated_groups(card)) * each


def candidates(problem: Problem, card: Card) -> list[LaunchConfig]:
    """Return the launch configurations that should fit this GPU, fastest first."""
    ways = product((8, 16, 32, 64), (1, 2, 3, 4, 8), {False, card.has_clusters})
    fitting = [
        config
        for config in (LaunchConfig(problem, *way) for way in ways)
        if config.items <= MAX_ITEMS
        and config.shared_bytes <= card.shared_bytes
        and config.estimated_groups(card)
    ]
    return sorted(fitting, key=lambda config: config.nanoseconds(card))
