"""PyTorch's `__torch_function__`: a subclass of Tensor gets the calls that it takes part in.

Functions offer it their calls at the call cache, and only once such a subclass exists. Methods are
replaced in the subclass itself, by `ops.subclass`. So other programs pay nothing.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from nnframe.errors import DTypeError

handlers: set[type] = set()  # the subclasses that define it, or inherit a definition


class Handler(Protocol):
    """An instance of one of those."""

    def __torch_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any: ...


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


def _offered(values: Iterable[Any]) -> list[Handler]:
    """Return the first value of each handling class, with subclasses before their bases."""
    found: list[Handler] = []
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
