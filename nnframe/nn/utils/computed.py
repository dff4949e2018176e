"""Weights that are computed from other parameters: weight norm and spectral norm."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.module import Computed, Module
from nnframe.nn.parameter import Parameter
from nnframe.nn.utils import norms

M = TypeVar("M", bound=Module)


@dataclass
class _WeightNorm(Computed):
    """A direction `v` and a length `g` (Salimans and Kingma, 2016)."""

    name: str
    dim: int | None
    suffixes = ("_g", "_v")

    def value(self, module: Module) -> Tensor:
        g, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        return norms.with_lengths(v, g, self.dim)


@dataclass
class _SpectralNorm(Computed):
    """A weight over its largest singular value, by power iteration (Miyato et al., 2018)."""

    name: str
    dim: int
    iterations: int
    eps: float
    started: bool = False
    suffixes = ("_orig", "_u", "_v")

    def _parts(self, module: Module) -> list[Tensor]:
        """The weight, and the estimates of its singular vectors."""
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def advance(self, module: Module) -> None:
        self.started = True
        weight, u, v = self._parts(module)
        times = self.iterations if module.training else 0
        norms.iterate(norms.as_matrix(weight, self.dim), u, v, times, self.eps)

    def value(self, module: Module) -> Tensor:
        weight, u, v = self._parts(module)
        if not self.started:  # so that an initialiser that writes to the weight reaches it
            return weight
        return norms.over_singular_value(weight, self.dim, u, v)


def _parameter(op: str, module: Module, name: str) -> Tensor:
    if name not in module._parameters:
        raise ArgumentError(
            f"{op}: {type(module).__name__} has no parameter {name!r}, but "
            f"{list(module._parameters)}. Apply it once, to the layer that holds the weight."
        )
    weight: Tensor = module._parameters[name]
    return weight


def _replace(module: M, name: str, computed: Computed) -> M:
    delattr(module, name)
    module._computed = module._computed | {name: computed}
    return module


def _restore(op: str, module: M, name: str, kind: type[_WeightNorm | _SpectralNorm]) -> M:
    computed = module._computed.get(name)
    if not isinstance(computed, kind):
        raise ArgumentError(f"remove_{op}: {op} was not applied to {type(module).__name__}.{name}.")
    weight = Parameter(computed.value(module).detach())
    module._computed = {key: x for key, x in module._computed.items() if key != name}
    for suffix in kind.suffixes:
        delattr(module, name + suffix)
    module._persistent = {key: x for key, x in module._persistent.items() if key in vars(module)}
    module.register_parameter(name, weight)
    module._arrange()
    return module


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train the weight's length along `dim` apart from its direction; None or -1 is the whole."""
    weight = _parameter("weight_norm", module, name).detach()
    axis = norms.length_axis(weight, dim)
    module.register_parameter(f"{name}_g", Parameter(norms.lengths(weight, axis)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    return _replace(module, name, _WeightNorm(name, axis))


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Keep the weight's largest singular value at 1. `dim` is that of its outputs."""
    weight = _parameter("spectral_norm", module, name)
    axis = norms.spectral_axis(module, weight, dim, n_power_iterations)
    setattr(module, f"{name}_orig", weight)
    for suffix, start in zip("uv", norms.random_vectors(weight, axis, eps)):
        module.register_buffer(f"{name}_{suffix}", start)
    return _replace(module, name, _SpectralNorm(name, axis, n_power_iterations, eps))


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight, at its present value, a parameter again."""
    return _restore("weight_norm", module, name, _WeightNorm)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight, at its present value, a parameter again."""
    if isinstance(computed := module._computed.get(name), _SpectralNorm):
        computed.started = True
    return _restore("spectral_norm", module, name, _SpectralNorm)
