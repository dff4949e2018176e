"""Plain values that libraries make when they are imported, for features that nnframe lacks."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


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


DispatchKey = Enum("DispatchKey", "AutocastCPU AutocastCUDA AutocastXPU")


def DispatchKeySet(key: DispatchKey) -> frozenset[DispatchKey]:
    return frozenset({key})
