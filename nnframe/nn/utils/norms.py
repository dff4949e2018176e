"""The arithmetic of weight norm and spectral norm, which PyTorch offers in two forms each."""

from __future__ import annotations

from nnframe.core.modes import using
from nnframe.core.spec import axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.functional.distance import normalize
from nnframe.nn.modules.module import Module
from nnframe.ops.copy import assign


def length_axis(weight: Tensor, dim: int | None) -> int | None:
    return None if dim is None or dim == -1 else axis_of("weight_norm", dim, weight.ndim)


def lengths(x: Tensor, dim: int | None) -> Tensor:
    """Return the norm of each slice along `dim`, or of the whole."""
    if dim is None:
        return x.norm()
    return x.abs() if x.ndim == 1 else x.norm(2, [d for d in range(x.ndim) if d != dim], True)


def with_lengths(v: Tensor, g: Tensor, dim: int | None) -> Tensor:
    wide = v.to(v.dtype.compute)
    return (wide * (g / lengths(wide, dim))).to(v.dtype)


def spectral_axis(module: Module, weight: Tensor, dim: int | None, iterations: int) -> int:
    if iterations < 1:
        raise ArgumentError(
            f"spectral_norm: n_power_iterations must be at least 1, not {iterations}."
        )
    dim = int(getattr(module, "transposed", 0)) if dim is None else dim
    return axis_of("spectral_norm", dim, weight.ndim)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def random_vectors(weight: Tensor, dim: int, eps: float) -> list[Tensor]:
    """Return the first estimates of the left and the right singular vector."""
    sizes = as_matrix(weight.detach(), dim).shape
    return [normalize(weight.new_empty(size).normal_(), dim=0, eps=eps) for size in sizes]


def iterate(matrix: Tensor, u: Tensor, v: Tensor, times: int, eps: float) -> None:
    """Power iteration, which updates `v` first."""
    with using(grad=False):
        for _ in range(times):
            assign(v, normalize(u @ matrix, dim=0, eps=eps))
            assign(u, normalize(matrix @ v, dim=0, eps=eps))


def over_singular_value(weight: Tensor, dim: int, u: Tensor, v: Tensor) -> Tensor:
    """Divide by the largest singular value. Backward saves copies of the vectors, which change."""
    return weight / (u.clone() @ (as_matrix(weight, dim) @ v.clone()))
