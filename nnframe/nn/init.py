"""Initial values for weights. Each function fills its tensor in place, off the tape."""

from __future__ import annotations

import math

import numpy as np

from nnframe._utils.lazy_import import explain_missing
from nnframe.core import dtypes
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.creation import eye
from nnframe.ops.random import Generator
from nnframe.ops.sampling.factories import rand, randn

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]
__getattr__ = explain_missing(__name__, __all__)

_TAIL = 4.5  # past it, erf is too near to 1 to be inverted, and Rayleigh's tail stands in


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    gains = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
    gains["leaky_relu"] = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in gains and not nonlinearity.startswith("conv"):
        raise ArgumentError(
            f"there is no gain for {nonlinearity!r}; there is for {', '.join(gains)}."
        )
    return gains.get(nonlinearity, 1)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Return a weight's fan-in and fan-out. Many models call this private name of PyTorch's."""
    if tensor.ndim < 2:
        raise ShapeError(f"fan-in and fan-out need at least 2 dims, not {tuple(tensor.shape)}.")
    taps = math.prod(tensor.shape[2:])
    return tensor.shape[1] * taps, tensor.shape[0] * taps


def _set(tensor: Tensor, values: Tensor | float) -> Tensor:
    tensor.detach().copy_(values)
    return tensor


def _fresh(tensor: Tensor) -> Tensor:
    """Row-major, so that a seed gives the same weights in every layout."""
    return tensor.new_empty(tensor.shape)


def constant_(tensor: Tensor, val: float) -> Tensor:
    return _set(tensor, val)


def zeros_(tensor: Tensor) -> Tensor:
    return _set(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return _set(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: expected a matrix, not {tuple(tensor.shape)}.")
    return _set(tensor, eye(*tensor.shape, device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes its input through."""
    if tensor.ndim < 3 or len(tensor) % groups:
        raise ShapeError(
            f"dirac_: {tuple(tensor.shape)} is no weight of a convolution in {groups} groups."
        )
    centers = zeros_(tensor).detach()[(..., *(n // 2 for n in tensor.shape[2:]))]
    for group in centers.chunk(groups):
        eye_(group)
    return tensor


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return _set(tensor, _fresh(tensor).uniform_(a, b, generator=generator))


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return _set(tensor, _fresh(tensor).normal_(mean, std, generator=generator))


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with normal values between `a` and `b`, drawn through the inverse CDF."""
    if not a < b or std <= 0:
        raise ArgumentError(f"trunc_normal_: expected a < b and std > 0, not {a}, {b} and {std}.")
    scale = std * math.sqrt(2)
    low, high = (a - mean) / scale, (b - mean) / scale
    unit = rand(tensor.shape, dtype=dtypes.float64, device=tensor.device, generator=generator)
    if low > _TAIL or high < -_TAIL:
        near, far = sorted((abs(low), abs(high)))
        values = (near**2 - (unit * math.expm1(near**2 - far * far)).log1p()).sqrt()
        values = values if low > 0 else -values
    else:
        values = (math.erf(low) + unit * (math.erf(high) - math.erf(low))).erfinv()
    return _set(tensor, (values * scale + mean).clamp(a, b))


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode not in ("fan_in", "fan_out"):
        raise ArgumentError(f'mode must be "fan_in" or "fan_out", not {mode!r}.')
    return _calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode)
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    columns, _ = _calculate_fan_in_and_fan_out(tensor)
    sizes = sorted((len(tensor), columns), reverse=True)
    noise = randn(sizes, dtype=dtypes.float64, device=tensor.device, generator=generator)
    q, r = np.linalg.qr(noise.numpy(force=True))
    q *= np.sign(np.diag(r)) * gain  # makes every orthogonal matrix equally likely
    return _set(
        tensor, tensor.new_tensor((q.T if len(tensor) < columns else q).reshape(tensor.shape))
    )


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Fill a matrix with normal values, and set this share of each column to 0."""
    if tensor.ndim != 2:
        raise ShapeError(f"sparse_: expected a matrix, not {tuple(tensor.shape)}.")
    places = rand(tensor.shape, device=tensor.device, generator=generator).argsort(0)
    values = _fresh(tensor).normal_(0, std, generator=generator)
    return _set(tensor, values.masked_fill(places < math.ceil(sparsity * len(tensor)), 0))
