"""Batch normalisation by the statistics of all ranks' batches together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.distributed.collectives import ReduceOp, reduced
from nnframe.distributed.launcher import world_size
from nnframe.errors import ShapeError, refuse
from nnframe.nn.modules.batchnorm import _BatchNorm, run_batch_norm
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.utils import check_dims
from nnframe.ops.assertion import assert_all
from nnframe.ops.nn.batch_norm import batch_norm, by_channel, check_channels, update_running_stats
from nnframe.ops.shape.join import cat

ALL_SUM: Op = Op(
    "all_sum",
    lambda attrs, x: x.new(x.shape),
    forward=lambda attrs, x: reduced(x, ReduceOp.SUM, "SyncBatchNorm"),
    gradients=(lambda g: apply(ALL_SUM, (g,)),),
)


def _moments(x: Tensor, counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count, mean and variance over all ranks.

    One rank's values are centred before they are squared, and the ranks' sums are combined in
    float64, so a mean far from 0 costs no precision.
    """
    dims, own = (0, *range(2, x.ndim)), x.numel() // x.shape[1]
    mean = x.sum(dims) / max(own, 1)
    spread = (x - by_channel(x, mean)[0]).square().sum(dims).double()
    mean = mean.double()
    sums = cat([mean.new_full((1,), own), own * mean, spread + own * mean.square()])
    count, total, squares = apply(ALL_SUM, (sums * counts,)).split([1, len(mean), len(mean)])
    count = count.detach()
    if own * counts < 2:
        assert_all(
            count >= 2,
            "SyncBatchNorm: training needs more than 1 value per channel on all ranks together. "
            "Use a larger batch, drop a last batch of one, or call model.eval().",
            ShapeError,
        )
    mean = total / count
    return count, mean.to(x.dtype), (squares / count - mean.square()).clamp(min=0).to(x.dtype)


def _synchronized(counts: bool, *arguments: Any) -> Tensor:
    """Compute `batch_norm(*arguments)` in training, by the statistics of all ranks."""
    input, running_mean, running_var, weight, bias, _, momentum, eps = arguments
    check_channels("SyncBatchNorm", input, running_mean=running_mean, weight=weight)
    x = input.to(input.dtype.compute)
    count, mean, variance = _moments(x, counts)
    if running_mean is not None:
        statistics = mean.detach(), variance.detach()
        update_running_stats(running_mean, running_var, *statistics, momentum, count.clamp(min=2))
    scale = (variance + eps).rsqrt()
    center, scale = by_channel(x, mean, scale if weight is None else scale * weight)
    y: Tensor = (x - center) * scale
    return (y if bias is None else y + by_channel(x, bias)[0]).to(input.dtype)


class SyncBatchNorm(_BatchNorm):
    """Batch norm by the statistics of all ranks, whose batches may differ in size or be empty."""

    process_group = None
    __counts = True  # whether this rank's batch enters the statistics; see `left_out`

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: None = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        refuse("SyncBatchNorm", process_group=process_group)
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if not isinstance(input, Tensor) or input.ndim < 2:
            check_dims(self, input, (), "(N, C, ...)")

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or world_size() == 1:
            return run_batch_norm(self, input, batch_norm)
        return run_batch_norm(self, input, partial(_synchronized, self.__counts))

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: None = None) -> Module:
        """Replace each batch norm by one of this class on the same tensors, and return the model.

        The module is changed in place, unless it is itself a batch norm.
        """
        refuse("convert_sync_batchnorm", process_group=process_group)

        @cache  # a norm that the model holds in two places stays one
        def converted(old: Module) -> Module:
            new = old
            if isinstance(old, _BatchNorm) and not isinstance(old, cls):
                options = old.eps, old.momentum, old.affine, old.track_running_stats
                new = cls(old.num_features, *options).train(old.training)
                for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked":
                    setattr(new, name, getattr(old, name))
            for name, child in list(old._modules.items()):
                new.add_module(name, None if child is None else converted(child))
            return new

        return converted(module)


@contextmanager
def left_out(module: Module) -> Iterator[None]:
    """Inside, this rank's batch adds nothing to the statistics of the module's norms."""
    norms = [layer for layer in module.modules() if isinstance(layer, SyncBatchNorm)]
    for norm in norms:
        norm._SyncBatchNorm__counts = False
    try:
        yield
    finally:
        for norm in norms:
            del norm._SyncBatchNorm__counts
