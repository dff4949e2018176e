"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.core import dtypes
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn import init
from nnframe.nn.functional.batches import as_batch, like_input
from nnframe.nn.functional.normalization import group_norm, instance_norm, layer_norm, rms_norm
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.ops.checks import Sizes
from nnframe.ops.copy import assign
from nnframe.ops.creation import ones, zeros
from nnframe.ops.norm import batch_norm
from nnframe.ops.views import ints
from nnframe.recorder.recorded import Recorded


@Recorded
def _advance(count: Tensor) -> None:
    assign(count, count + 1)


class _Norm(Module):
    """A layer that may scale and shift its result. At first it does neither."""

    def __init__(self, shape: Sizes, weight: bool, bias: bool, device: Any, dtype: Any) -> None:
        super().__init__()
        where = {"device": device, "dtype": dtype}
        self.weight = Parameter(ones(shape, **where)) if weight else None
        self.bias = Parameter(zeros(shape, **where)) if weight and bias else None

    def reset_parameters(self) -> None:
        for name, parameter in self.named_parameters(recurse=False):
            init.constant_(parameter, name == "weight")


class _RunningNorm(_Norm):
    """One that may also keep the mean and the variance of each channel."""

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
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        super().__init__(num_features, affine, bias, device, dtype)
        where = {"device": device, "dtype": dtype}
        statistics = {
            "running_mean": zeros(num_features, **where),
            "running_var": ones(num_features, **where),
            "num_batches_tracked": zeros((), dtype=dtypes.int64, device=device),
        }
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor if track_running_stats else None)

    def reset_running_stats(self) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            init.constant_(buffer, name == "running_var")

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def extra_repr(self) -> str:
        names = ("eps", "momentum", "affine", "track_running_stats")
        return ", ".join(
            [str(self.num_features), *(f"{name}={getattr(self, name)}" for name in names)]
        )


class _BatchNorm(_RunningNorm):
    _shapes: dict[int, str]  # of the input, by its number of dims

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor) and input.ndim not in self._shapes:
            raise ShapeError(
                f"{type(self).__name__}: expected an input of shape "
                f"{' or '.join(self._shapes.values())}, but got {tuple(input.shape)}."
            )
        frozen = self.training and not self.track_running_stats
        mean, variance = (None, None) if frozen else (self.running_mean, self.running_var)
        count = self.num_batches_tracked if self.training and not frozen else None
        momentum: Tensor | float = self.momentum or 0.0
        if self.momentum is None and count is not None:
            momentum = 1 / (count + 1).double()  # the plain average of all batches
        use_batch = self.training or mean is None
        result = self._normalize(
            input, mean, variance, self.weight, self.bias, use_batch, momentum, self.eps
        )
        if count is not None:
            _advance(count)
        return result

    def _normalize(self, *arguments: Any) -> Tensor:
        return batch_norm(*arguments)


class BatchNorm1d(_BatchNorm):
    _shapes = {2: "(N, C)", 3: "(N, C, L)"}


class BatchNorm2d(_BatchNorm):
    _shapes = {4: "(N, C, H, W)"}


class BatchNorm3d(_BatchNorm):
    _shapes = {5: "(N, C, D, H, W)"}


class _InstanceNorm(_RunningNorm):
    _spatial: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        x = as_batch(type(self).__name__, input, self._spatial)
        vectors = self.running_mean, self.running_var, self.weight, self.bias
        use_input = self.training or not self.track_running_stats
        return like_input(
            instance_norm(x, *vectors, use_input, self.momentum or 0, self.eps), input
        )


class InstanceNorm1d(_InstanceNorm):
    _spatial = 1


class InstanceNorm2d(_InstanceNorm):
    _spatial = 2


class InstanceNorm3d(_InstanceNorm):
    _spatial = 3


class GroupNorm(_Norm):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(
                f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}."
            )
        self.num_groups, self.num_channels = ints("GroupNorm", (num_groups, num_channels))
        self.eps, self.affine = eps, affine
        super().__init__(num_channels, affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}"


class LayerNorm(_Norm):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = ints("LayerNorm", (normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"
        )


class RMSNorm(_Norm):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = ints("RMSNorm", (normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"
        )
