"""The ways to cut a recurrence into teams of blocks, as in persistent.cu, and what each costs."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

WARPS = 8
MOST_ITEMS = 512  # of a block, as their sums take registers
LARGEST_CLUSTER = 16

# Nanoseconds, forward and backward, fitted to some 130 teams' steps on an H100: for any step, for
# one in a grid, for an item, for a warp's product, for a KiB of mail in a cluster and in a grid,
# and for a KiB of weights in shared memory. A grid is charged 165 more than it takes forward,
# since nothing can run beside it.
COSTS = ((400, 400, 1.8, 5.9, 42, 21, 1.6), (340, 420, 1.0, 3.8, 37, 46, 3.7))


class Card(NamedTuple):
    processors: int
    shared_bytes: int  # that a block may have
    has_clusters: bool


class Problem(NamedTuple):
    batch: int
    hidden: int
    itemsize: int
    backward: bool


class Team(NamedTuple):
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
    def needed(self) -> int:
        """How many such teams would take the batch in one go."""
        return -(-self.problem.batch // (8 * self.tiles))

    @property
    def patches(self) -> int:
        """Of the weights, for each warp."""
        rows, depth = (32, 4) if self.problem.backward else (16, 8)
        return -(-self.blocks * self.units // (rows * WARPS)) * self.units // depth

    @property
    def held(self) -> int:
        """The patches that stay in registers."""
        registers = 128 if self.items <= 256 else 96
        return min(self.patches, registers // (4 * self.problem.itemsize))

    @property
    def box_bytes(self) -> int:
        return -(-self.blocks * self.units // 16) * 16 * 8 * self.tiles * 4

    @property
    def overflow_bytes(self) -> int:
        return (self.patches - self.held) * 32 * 16 * self.problem.itemsize * WARPS

    @property
    def shared_bytes(self) -> int:
        gates = 8 * self.tiles * (self.units + 4) * 4 * self.problem.itemsize
        own = gates if self.problem.backward else WARPS * self.items * 16
        return own + 2 * self.box_bytes * self.clustered + self.overflow_bytes + 32

    @property
    def mail_bytes(self) -> int:
        """In the workspace."""
        boxes = self.blocks if self.problem.backward else 1
        return 0 if self.clustered else 2 * boxes * self.box_bytes

    def spelled(self) -> str:
        mail = "ClusterMail" if self.clustered else "GridMail"
        sizes = (self.units, self.tiles, self.blocks, self.held, self.shared_bytes)
        return f"Team<{', '.join(map(str, sizes))}, {mail}>"

    def likely_resident(self, card: Card) -> int:
        """A cluster lies within one group of about 18 multiprocessors, of which 16 are sure."""
        if self.clustered:
            return max(card.processors // 18, 1) * (LARGEST_CLUSTER // self.blocks)
        return card.processors // self.blocks

    def nanoseconds(self, card: Card) -> float:
        """For one step of the whole batch."""
        mail, grid = self.box_bytes / 1024, not self.clustered
        products = self.patches * self.problem.itemsize * self.tiles
        amounts = (
            1,
            grid,
            self.items,
            products,
            mail * self.clustered,
            mail * grid,
            self.overflow_bytes / 1024,
        )
        each = sum(amount * cost for amount, cost in zip(amounts, COSTS[self.problem.backward]))
        return -(-self.needed // self.likely_resident(card)) * each


def candidates(problem: Problem, card: Card) -> list[Team]:
    """Those that should fit, the fastest first."""
    ways = product((8, 16, 32, 64), (1, 2, 3, 4, 8), {False, card.has_clusters})
    fitting = [
        team
        for team in (Team(problem, *way) for way in ways)
        if team.items <= MOST_ITEMS
        and team.shared_bytes <= card.shared_bytes
        and team.likely_resident(card)
    ]
    return sorted(fitting, key=lambda team: team.nanoseconds(card))
