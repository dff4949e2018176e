"""Batch normalisation, and the running statistics that instance normalisation shares."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnframe.compiler.recorded import Recorded
from nnframe.core import dtypes
from nnframe.core.tensor import Tensor
from nnframe.nn import init
from nnframe.nn.modules.lazy import LazyModuleMixin, fill_lazy, make_lazy
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.normalization import add_scale_and_shift, reset_scale_and_shift
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import check_dims, settings
from nnframe.ops.copy import assign
from nnframe.ops.creation import ones, zeros

if TYPE_CHECKING:
    from nnframe.distributed import SyncBatchNorm as SyncBatchNorm


class _NormBase(Module):
    """A norm that may scale and shift each channel, and keep its mean and variance."""

    _version = 2  # version 1 of the state dict has no num_batches_tracked
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        add_scale_and_shift(self, num_features, affine, bias, device, dtype)
        for name, fill, shape, kind in (
            ("running_mean", zeros, num_features, dtype),
            ("running_var", ones, num_features, dtype),
            ("num_batches_tracked", zeros, (), dtypes.int64),
        ):
            buffer = fill(shape, device=device, dtype=kind) if track_running_stats else None
            self.register_buffer(name, buffer)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, start in starts if self.track_running_stats else ():
            if buffer is not None:
                init.constant_(buffer, start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_scale_and_shift(self)

    def _check_input_dim(self, input: Tensor) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _check_input_dim.")

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Keep the count of batches as it is where the state comes without one."""
        is_old = (local_metadata.get("version") or 1) < 2
        has_statistics = all(prefix + key in state_dict for key in ("running_mean", "running_var"))
        if (is_old or has_statistics) and self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        reports = missing_keys, unexpected_keys, error_msgs
        super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, *reports)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {settings(self, 'eps', 'momentum', 'affine')}, "
            f"bias={self.bias is not None}, {settings(self, 'track_running_stats')}"
        )


_PER_CHANNEL = "weight", "bias", "running_mean", "running_var"


class _LazyNormBase(LazyModuleMixin, _NormBase):
    """Becomes an ordinary norm at its first call, with the input's number of channels."""

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        make_lazy(self, *_PER_CHANNEL)

    def reset_parameters(self) -> None:
        if self.num_features and not self.has_uninitialized_params():
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        has_batch = not hasattr(self, "_get_no_batch_dim") or input.ndim > self._get_no_batch_dim()
        self.num_features = input.shape[1 if has_batch else 0]
        fill_lazy(self, **dict.fromkeys(_PER_CHANNEL, (self.num_features,)))


@Recorded
def _advance(count: Tensor) -> None:
    assign(count, count + 1)


def run_batch_norm(norm: _NormBase, input: Tensor, function: Callable[..., Tensor]) -> Tensor:
    """Call a function like `batch_norm` with the layer's operands, and count the batch."""
    norm._check_input_dim(input)
    training, momentum = norm.training, norm.momentum
    frozen = training and not norm.track_running_stats
    mean, variance = (None, None) if frozen else (norm.running_mean, norm.running_var)
    count = norm.num_batches_tracked if training and not frozen else None
    factor: Tensor | float = 0.0 if momentum is None else momentum
    if momentum is None and count is not None:
        factor = 1 / (count + 1).double()  # the plain average of all batches
    use_batch = training or mean is None
    result = function(input, mean, variance, norm.weight, norm.bias, use_batch, factor, norm.eps)
    if count is not None:
        _advance(count)
    return result


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        return run_batch_norm(self, input, F.batch_norm)


class BatchNorm1d(_BatchNorm):
    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (2, 3), "(N, C) or (N, C, L)")


class BatchNorm2d(_BatchNorm):
    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (4,), "(N, C, H, W)")


class BatchNorm3d(_BatchNorm):
    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (5,), "(N, C, D, H, W)")


class LazyBatchNorm1d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm1d
    _check_input_dim: Any = BatchNorm1d._check_input_dim


class LazyBatchNorm2d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm2d
    _check_input_dim: Any = BatchNorm2d._check_input_dim


class LazyBatchNorm3d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm3d
    _check_input_dim: Any = BatchNorm3d._check_input_dim


def __getattr__(name: str) -> Any:
    """Import `SyncBatchNorm` at its first use, as it needs `nnframe.distributed`."""
    if name != "SyncBatchNorm":
        raise AttributeError(f"{__name__} has no attribute {name!r}")
    return import_module("nnframe.distributed").SyncBatchNorm
