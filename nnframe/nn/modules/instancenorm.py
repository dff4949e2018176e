"""Instance normalisation: each channel of each sample by its own statistics."""

from __future__ import annotations

from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.nn.modules.batchnorm import _LazyNormBase, _NormBase
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import check_dims


class _InstanceNorm(_NormBase):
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

    def _get_no_batch_dim(self) -> int:
        """Return the number of dims of an input that has no batch dim."""
        raise NotImplementedError(f"{type(self).__name__} must define _get_no_batch_dim.")

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        vectors = self.running_mean, self.running_var, self.weight, self.bias
        use_input = self.training or not self.track_running_stats
        return F.instance_norm(input, *vectors, use_input, self.momentum or 0, self.eps)

    def _handle_no_batch_input(self, input: Tensor) -> Tensor:
        return self._apply_instance_norm(input.unsqueeze(0)).squeeze(0)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.ndim == self._get_no_batch_dim():
            return self._handle_no_batch_input(input)
        return self._apply_instance_norm(input)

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
        """Refuse to drop running statistics from a state of unknown version, even if not strict."""
        is_unused = self.running_mean is None and local_metadata.get("version") is None
        if is_unused and prefix + "running_mean" in state_dict:
            error_msgs.append(
                f"the dict has {prefix}running_mean, but this {type(self).__name__} keeps no "
                "running statistics. Pass track_running_stats=True, or remove them from the dict."
            )
        reports = missing_keys, unexpected_keys, error_msgs
        super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, *reports)


class InstanceNorm1d(_InstanceNorm):
    def _get_no_batch_dim(self) -> int:
        return 2

    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (2, 3), "(N, C, L) or (C, L)")


class InstanceNorm2d(_InstanceNorm):
    def _get_no_batch_dim(self) -> int:
        return 3

    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (3, 4), "(N, C, H, W) or (C, H, W)")


class InstanceNorm3d(_InstanceNorm):
    def _get_no_batch_dim(self) -> int:
        return 4

    def _check_input_dim(self, input: Tensor) -> None:
        check_dims(self, input, (4, 5), "(N, C, D, H, W) or (C, D, H, W)")


class LazyInstanceNorm1d(_LazyNormBase, _InstanceNorm):
    cls_to_become = InstanceNorm1d
    _get_no_batch_dim: Any = InstanceNorm1d._get_no_batch_dim
    _check_input_dim: Any = InstanceNorm1d._check_input_dim


class LazyInstanceNorm2d(_LazyNormBase, _InstanceNorm):
    cls_to_become = InstanceNorm2d
    _get_no_batch_dim: Any = InstanceNorm2d._get_no_batch_dim
    _check_input_dim: Any = InstanceNorm2d._check_input_dim


class LazyInstanceNorm3d(_LazyNormBase, _InstanceNorm):
    cls_to_become = InstanceNorm3d
    _get_no_batch_dim: Any = InstanceNorm3d._get_no_batch_dim
    _check_input_dim: Any = InstanceNorm3d._check_input_dim
