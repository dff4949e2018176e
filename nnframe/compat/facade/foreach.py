"""The `_foreach_*` functions of hand-written optimizers: a method on each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.io.interop import tensor

_SPELLINGS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}
_SPELLINGS |= {"maximum": "clamp_min", "minimum": "clamp_max"}


def _each(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ArgumentError(f"{name}: the lists have {count} and {len(value)} entries.")
    return value


def __getattr__(name: str) -> Callable[..., Any]:
    """Make the function of this name. The facade's table says which there are."""
    if not name.startswith("_foreach_"):
        raise AttributeError(name)
    method = name.removeprefix("_foreach_")

    def one(x: Any, *args: Any, **kwargs: Any) -> Any:
        if method.startswith("addc") and len(args) == 3:
            return getattr(x, method)(*args[:-1], value=args[-1])
        if method == "norm" and "ord" in kwargs:
            kwargs["p"] = kwargs.pop("ord")
        return getattr(x, _SPELLINGS.get(method, method))(*args, **kwargs)

    def function(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tensors, list | tuple):  # a number, to the power of each tensor
            tensors = [tensor(tensors, dtype=x.dtype, device=x.device) for x in args[0]]
        if method.startswith("addc") and len(args) == 3 and isinstance(args[2], Tensor):
            args = (*args[:2], args[2].tolist())
        columns = [_each(name, value, len(tensors)) for value in args]
        results = tuple(one(*row, **kwargs) for row in zip(tensors, *columns))
        return tensors if method.endswith("_") else results

    function.__name__ = function.__qualname__ = name
    return function
