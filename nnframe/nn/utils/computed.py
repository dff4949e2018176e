"""Weights that are computed from other parameters: weight norm and spectral norm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

from nnframe.core import edits
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.modules.calling import COMPUTED
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.nn.utils import norms

M = TypeVar("M", bound=Module)


class Computed(ABC):
    """An attribute of a module that is computed from its parameters whenever it is read."""

    @abstractmethod
    def value(self, module: Module) -> Tensor: ...

    def set(self, module: Module, name: str, value: Any) -> None:
        raise ArgumentError(
            f"{name} is computed from {list(module._parameters)}, and cannot be set. "
            "Set one of those, or first call remove_weight_norm or remove_spectral_norm."
        )


def computed_of(module: Module) -> dict[str, Computed]:
    computed: dict[str, Computed] = vars(module).get(COMPUTED, {})
    return computed


def set_computed(module: Module, name: str, computed: Computed | None) -> None:
    """Make an attribute computed, or with None no longer so."""
    entries = computed_of(module) | {name: computed}
    vars(module)[COMPUTED] = {key: x for key, x in entries.items() if x is not None}
    edits.note()


def hold(module: Module, name: str, tensor: Tensor, persistent: bool = True) -> None:
    """Register a parameter or a buffer, and let the layer choose its layout."""
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor, persistent)
    module._apply(lambda x: x)


@dataclass
class _WeightNorm(Computed):
    """A direction `v` and a length `g` (Salimans and Kingma, 2016)."""

    name: str
    dim: int | None
    suffixes = ("_g", "_v")

    def value(self, module: Module) -> Tensor:
        g, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        return norms.with_lengths(v, g, self.dim)


@dataclass(eq=False)
class _SpectralNorm(Computed):
    """A weight over its largest singular value, by power iteration (Miyato et al., 2018)."""

    name: str
    dim: int
    iterations: int
    eps: float
    started: bool = False
    suffixes = ("_orig", "_u", "_v")

    def _parts(self, module: Module) -> list[Tensor]:
        """Return the weight, and the estimates of its singular vectors."""
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: Any) -> None:
        """Improve the estimates, as a hook before each call of the module."""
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
    if module._parameters.get(name) is None:
        raise ArgumentError(
            f"{op}: {type(module).__name__} has no parameter {name!r}, but "
            f"{list(module._parameters)}. Apply it once, to the layer that holds the weight."
        )
    weight: Tensor = getattr(module, name)
    return weight


def _replace(module: M, name: str, computed: Computed) -> M:
    delattr(module, name)
    set_computed(module, name, computed)
    if isinstance(computed, _SpectralNorm):
        module.register_forward_pre_hook(computed)
    return module


def _restore(op: str, module: M, name: str, kind: type[_WeightNorm | _SpectralNorm]) -> M:
    computed = computed_of(module).get(name)
    if not isinstance(computed, kind):
        raise ArgumentError(f"remove_{op}: {op} was not applied to {type(module).__name__}.{name}.")
    weight = Parameter(computed.value(module).detach())
    set_computed(module, name, None)
    for key in [key for key, hook in module._forward_pre_hooks.items() if hook is computed]:
        del module._forward_pre_hooks[key]
    for suffix in kind.suffixes:
        delattr(module, name + suffix)
    hold(module, name, weight)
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
    if isinstance(computed := computed_of(module).get(name), _SpectralNorm):
        computed.started = True
    return _restore("spectral_norm", module, name, _SpectralNorm)
