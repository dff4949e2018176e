"""Tensors of a module that other modules compute, from parameters that are trained instead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from nnframe._utils.lazy_import import explain_missing
from nnframe.core.modes import thread, using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.nn.modules.container import ModuleDict, ModuleList
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.nn.utils.computed import Computed, computed_of, hold, set_computed

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization",
    "remove_parametrizations", "type_before_parametrizations",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)

M = TypeVar("M", bound=Module)
_cache: ContextVar[dict[Any, Tensor] | None] = ContextVar("cache", default=None)


@contextmanager
def cached() -> Iterator[None]:
    """Inside the block each parametrized tensor is computed once, and not at every read."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _parts(value: Any) -> list[Tensor]:
    parts = list(value) if isinstance(value, Sequence) else [value]
    if not all(isinstance(x, Tensor) for x in parts):
        raise DTypeError(f"right_inverse must return one or more tensors, not {value!r:.60}.")
    return parts


def _expect_like(new: Any, old: Tensor) -> None:
    if not isinstance(new, Tensor) or (new.shape, new.dtype) != (old.shape, old.dtype):
        got = new._spec if isinstance(new, Tensor) else type(new).__name__
        raise ShapeError(
            f"register_parametrization: it turns a {old._spec} tensor into a {got}. "
            "If that is meant, pass unsafe=True."
        )


class ParametrizationList(ModuleList):
    """A tensor's parametrizations in order, and their input: `original`, or `original0` and on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        """One original stays the same object, so that optimizers and ties hold."""
        super().__init__(modules)
        value: Any = original.detach()
        with using(grad=False):
            for module in reversed(self):
                with suppress(NotImplementedError):
                    value = getattr(module, "right_inverse", lambda x: x)(value)
            parts = _parts(value)
            if not unsafe:
                _expect_like(self._applied(parts), original)
        self.unsafe, self.is_tensor, self.ntensors = unsafe, isinstance(value, Tensor), len(parts)
        if self.is_tensor:
            original.data, parts = value, [original]
            if original.grad is not None and original.grad.shape != original.shape:
                original.grad = None
        elif isinstance(original, Parameter):
            parts = [Parameter(x, original.requires_grad) for x in parts]
        for name, part in zip(self._names(), parts):
            hold(self, name, part)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _applied(self, inputs: list[Tensor]) -> Tensor:
        for module in self:
            inputs = [module(*inputs)]
        return inputs[0]

    def forward(self) -> Tensor:
        return self._applied([getattr(self, name) for name in self._names()])

    def right_inverse(self, value: Any) -> None:
        """Set the originals to what gives this value."""
        with using(grad=False):
            for module in reversed(self):
                if not hasattr(module, "right_inverse"):
                    raise ArgumentError(
                        f"this tensor cannot be set, as {type(module).__name__} has no "
                        "right_inverse method. Define one, or write to the original."
                    )
                value = module.right_inverse(value)
            originals = [getattr(self, name) for name in self._names()]
            given, wanted = ([tuple(x.shape) for x in side] for side in (_parts(value), originals))
            if given != wanted:
                raise ShapeError(f"right_inverse gives {given}, but the originals are {wanted}.")
            for original, part in zip(originals, _parts(value)):
                original.copy_(part)


@dataclass
class _Parametrized(Computed):
    name: str
    persistent: bool = True  # of a buffer, for when it is one again

    def value(self, module: Module) -> Tensor:
        steps: ParametrizationList = module.parametrizations[self.name]
        if (cache := _cache.get()) is None:
            cache = {}
        if (key := (steps, thread.recorder)) not in cache:
            cache[key] = steps()
        return cache[key]

    def set(self, module: Module, name: str, value: Any) -> None:
        module.parametrizations[name].right_inverse(value)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    names = [name for name, x in computed_of(module).items() if isinstance(x, _Parametrized)]
    return bool(names) if tensor_name is None else tensor_name in names


def type_before_parametrizations(module: Module) -> type:
    """Return the module's class, which a parametrization does not change."""
    return type(module)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """From now on the tensor is `parametrization(original)`. After an error nothing has changed."""
    if not isinstance(parametrization, Module):
        raise DTypeError(
            f"register_parametrization: expected a Module, not {type(parametrization).__name__}."
        )
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            with using(grad=False):
                _expect_like(parametrization(old := getattr(module, tensor_name)), old)
        module.parametrizations[tensor_name].append(parametrization)
        return module
    own = dict(module.named_parameters(recurse=False, remove_duplicate=False))
    tensors = own | dict(module.named_buffers(recurse=False, remove_duplicate=False))
    if tensor_name not in tensors:
        raise ArgumentError(
            f"register_parametrization: {type(module).__name__} has no parameter or buffer "
            f"{tensor_name!r}, but {list(tensors)}."
        )
    steps = ParametrizationList([parametrization], tensors[tensor_name], unsafe)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    persistent = tensor_name not in module._non_persistent_buffers_set
    delattr(module, tensor_name)
    set_computed(module, tensor_name, _Parametrized(tensor_name, persistent))
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make it a plain tensor again: at its present value, or else at its original's."""
    op = "remove_parametrizations"
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"{op}: {type(module).__name__}.{tensor_name} is not parametrized.")
    steps = module.parametrizations[tensor_name]
    if not (steps.is_tensor or leave_parametrized):
        raise ArgumentError(f"{op}: {tensor_name} has several originals, so none can be left.")
    tensor = getattr(steps, steps._names()[0])
    if leave_parametrized:
        value = steps().detach()
        if steps.is_tensor:
            tensor.data = value
        else:
            is_parameter = isinstance(tensor, Parameter)
            tensor = Parameter(value, tensor.requires_grad) if is_parameter else value
    persistent = getattr(computed_of(module)[tensor_name], "persistent", True)
    set_computed(module, tensor_name, None)
    del module.parametrizations[tensor_name]
    if not is_parametrized(module):
        del module.parametrizations
    hold(module, tensor_name, tensor, persistent)
    return module
