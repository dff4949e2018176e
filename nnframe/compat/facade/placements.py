"""DTensor's placements. They are plain values, which libraries make when they are imported."""

from __future__ import annotations

from dataclasses import dataclass


class Placement:
    """How a tensor would be spread over ranks. No function here takes one."""


@dataclass(frozen=True)
class Replicate(Placement):
    pass


@dataclass(frozen=True)
class Shard(Placement):
    dim: int


@dataclass(frozen=True)
class Partial(Placement):
    reduce_op: str = "sum"
