"""Subclasses of Tensor: views of another class, and the calls that `__torch_function__` gets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nnframe._utils.pytree import tree_map_only
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.torch_function import (
    declined,
    disabled,
    handle_torch_function,
    handlers,
    has_torch_function,
)
from nnframe.errors import DTypeError


def as_subclass(x: Tensor, cls: type[Tensor]) -> Tensor:
    """Return a view of a tensor that has another class, and passes its gradient on."""
    with disabled():
        view = x.view(x.shape)
    result = wrap(view._storage, view._spec, view._offset, cls)
    result._edge, result._base, result._base_edge = view._edge, view._base, view._base_edge
    return result


def _is_pytorchs(func: object) -> bool:
    """PyTorch offers its calls to any object with a handler, and would do so again and again."""
    home = getattr(getattr(func, "__objclass__", func), "__module__", None)
    return str(home).partition(".")[0] == "torch"


def default_handler(
    cls: type[Tensor],
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Make the call, and give its tensors this class."""
    if _is_pytorchs(func):
        raise DTypeError(
            f"{func.__name__}: this function takes no nnframe Tensor. It is PyTorch's: "
            "look for a remaining `import torch`, or for one of its tensors."
        )
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented

    def converted(x: Tensor) -> Tensor:
        return x if isinstance(x, cls) or x._is_wrapper else as_subclass(x, cls)

    return tree_map_only(Tensor, converted, declined(func, types, args, kwargs))


def _offering(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def offer(*args: Any, **kwargs: Any) -> Any:
        if not has_torch_function(args[:1]):
            return method(*args, **kwargs)
        return handle_torch_function(method, (*args, *kwargs.values()), *args, **kwargs)

    return offer


def register(cls: Any, methods: Iterable[str]) -> None:
    """Give a new subclass the calls of those methods that it leaves to Tensor, if it wants them."""
    handler = getattr(cls.__torch_function__, "__func__", cls.__torch_function__)
    if handler is declined or handler is default_handler:
        return
    handlers.add(cls)
    for name in methods:
        if callable(method := getattr(Tensor, name)) and getattr(cls, name) is method:
            setattr(cls, name, _offering(method))
