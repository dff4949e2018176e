"""A part of a data set for each process of a distributed run."""

from __future__ import annotations

from collections.abc import Iterator, Sized

import numpy as np

from nnframe import distributed
from nnframe.core.storage import Array
from nnframe.errors import ArgumentError
from nnframe.ops.checks import check_counts
from nnframe.utils.data.sampler import SeededSampler, batch_count


class DistributedSampler(SeededSampler):
    """Every `num_replicas`-th item. Items are repeated, or dropped, to give all ranks as many.

    The order depends on `seed` and on the epoch alone, so call `set_epoch` before each.
    """

    _draws = False

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.rank = distributed.rank() if rank is None else rank
        self.num_replicas = distributed.world_size() if num_replicas is None else num_replicas
        check_rank("DistributedSampler", self.rank, self.num_replicas)
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.num_samples = batch_count(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _order(self, seed: int) -> Iterator[Array]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng((self.seed + self.epoch) % (1 << 64)).shuffle(order)
        yield np.resize(order, self.total_size)[self.rank :: self.num_replicas]

    def __len__(self) -> int:
        return self.num_samples


def check_rank(op: str, rank: int, world: int) -> None:
    check_counts(op, least=0, rank=rank)
    if rank >= world:
        raise ArgumentError(f"{op}: there is no rank {rank} among {world} processes.")
