"""What many layers share: sizes for each axis, checks of arguments, and printing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError

T = TypeVar("T")


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: Sequence[T], n: int) -> tuple[T, ...]:
    """Return the entries from last to first, each `n` times. With 2, that is what `pad` takes."""
    return tuple(entry for entry in t[::-1] for _ in range(n))


def option(layer: object, value: T) -> T:
    """Return a constructor's first argument, unless it is the input, as in `nn.ReLU(x)`."""
    if isinstance(value, Tensor):
        name = type(layer).__name__
        raise DTypeError(f"{name} takes options, not tensors. Make it first: {name}()(x).")
    return value


def check_dims(layer: object, input: Tensor, ndims: tuple[int, ...], shapes: str) -> None:
    """Refuse an input whose number of dims is not in `ndims`, and name the `shapes` that fit."""
    if not isinstance(input, Tensor):
        raise not_a_tensor(type(layer).__name__, input)
    if input.ndim not in ndims:
        raise ShapeError(
            f"{type(layer).__name__}: expected an input of shape {shapes}, "
            f"but got {tuple(input.shape)}."
        )


def settings(layer: object, *always: str, **usual: Any) -> str:
    """Format attributes as "name=value". Those given by keyword show only where they differ."""
    unusual = (name for name, value in usual.items() if getattr(layer, name) != value)
    return ", ".join(f"{name}={getattr(layer, name)}" for name in (*always, *unusual))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strip a prefix such as "module." from the keys, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    versions = getattr(state_dict, "_metadata", {})  # by the modules' names, which end in no dot
    for name in [name for name in versions if f"{name}.".startswith(prefix)]:
        versions[name[len(prefix) :]] = versions.pop(name)
