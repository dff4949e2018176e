"""Weight norm and spectral norm, as parametrizations."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeVar

from nnframe._utils.lazy_import import explain_missing
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.functional.distance import normalize
from nnframe.nn.modules.module import Module
from nnframe.nn.utils import norms
from nnframe.nn.utils.parametrize import is_parametrized, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]
__getattr__ = explain_missing(__name__, __all__)

M = TypeVar("M", bound=Module)


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return norms.with_lengths(v, g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norms.lengths(weight, self.dim), weight


class _SpectralNorm(Module):
    """Spectral norm, whose estimate improves at each read in training. A vector needs none."""

    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            for name, start in zip(("_u", "_v"), norms.random_vectors(weight, dim, eps)):
                self.register_buffer(name, start)
            self._iterate(weight, 15)

    def _iterate(self, weight: Tensor, times: int) -> None:
        norms.iterate(norms.as_matrix(weight, self.dim).t(), self._v, self._u, times, self.eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        self._iterate(weight, self.n_power_iterations if self.training else 0)
        return norms.over_singular_value(weight, self.dim, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def _weight(op: str, module: Module, name: str) -> Tensor:
    with using(grad=False):
        weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ArgumentError(
            f"{op}: {type(module).__name__} has no tensor {name!r}. "
            "Apply it to the layer that holds the weight."
        )
    return weight


def _rename_keys(name: str, module: Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for i, old in enumerate([f"{prefix}{name}_g", f"{prefix}{name}_v"]):
        if old in state and is_parametrized(module, name):
            state[f"{prefix}parametrizations.{name}.original{i}"] = state.pop(old)


def accept_older_keys(module: Module, name: str) -> None:
    """Let the module load weights that were saved under `nn.utils.weight_norm`."""
    module.register_load_state_dict_pre_hook(partial(_rename_keys, name))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the weight's length apart from its direction. The older form's weights load too."""
    axis = norms.length_axis(_weight("weight_norm", module, name), dim)
    register_parametrization(module, name, _WeightNorm(axis))
    accept_older_keys(module, name)
    return module


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Keep the weight's largest singular value at 1. `dim` is that of its outputs."""
    weight = _weight("spectral_norm", module, name)
    axis = norms.spectral_axis(module, weight, dim, n_power_iterations)
    norm = _SpectralNorm(weight, n_power_iterations, axis, eps)
    return register_parametrization(module, name, norm)
