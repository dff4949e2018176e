"""PyTorch's `__torch_function__`: a subclass of Tensor gets the calls that it takes part in.

Functions offer it their calls at the call cache, and only once such a subclass exists. Methods are
replaced in the subclass itself. So other programs pay nothing.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nnframe._utils.pytree import tree_map_only
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import DTypeError

handlers: set[type] = set()  # the subclasses that define it, or inherit a definition


class _Switch(threading.local):
    is_on = True


_switch = _Switch()


@contextmanager
def disabled() -> Iterator[None]:
    """Let calls treat all subclasses as plain tensors, as a handler's own calls need to."""
    was_on, _switch.is_on = _switch.is_on, False
    try:
        yield
    finally:
        _switch.is_on = was_on


def declined(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """A subclass whose `__torch_function__` is this one has no handler."""
    with disabled():
        return func(*args, **(kwargs or {}))


def _offered(values: Iterable[Any]) -> list[Any]:
    """Return the first value of each handling class, with subclasses before their bases."""
    found: list[Any] = []
    for value in values:
        for x in value if type(value) in (list, tuple) else (value,):
            if type(x) in handlers and all(type(x) is not type(other) for other in found):
                bases = (i for i, other in enumerate(found) if isinstance(x, type(other)))
                found.insert(next(bases, len(found)), x)
    return found


def has_torch_function(values: Iterable[Any]) -> bool:
    """Tell whether one of these values would get a call that it takes part in."""
    return bool(handlers and _switch.is_on and _offered(values))


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Offer a call to each handler among `relevant_args`, until one takes it."""
    offered = _offered(relevant_args)
    types = tuple(map(type, offered))
    for x in offered:
        result = x.__torch_function__(public_api, types, args, kwargs)
        if result is not NotImplemented:
            return result
    names = " or ".join(cls.__name__ for cls in types)
    raise DTypeError(f"{public_api.__name__}: it is not implemented by the subclass {names}.")


def as_subclass(x: Tensor, cls: type[Tensor]) -> Tensor:
    """Return a view of a tensor that has another class, and passes its gradient on."""
    with disabled():
        view = x.view(x.shape)
    result = wrap(view._storage, view._spec, view._offset, cls)
    result._edge, result._base, result._base_edge = view._edge, view._base, view._base_edge
    return result


def default_handler(
    cls: type[Tensor],
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Make the call, and give its tensors this class."""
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
