"""The warning for parameters in a plain list, tuple or dict, which no optimizer will train.

Such a container is not registered, as that is how programs hide a teacher or an average. So a
warning is only due once one of its parameters has got a gradient that nothing will apply.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from nnframe.core.modes import BackwardListener
from nnframe.errors import warn
from nnframe.nn.parameter import Parameter

if TYPE_CHECKING:
    from nnframe.nn.modules.module import Module

MAX_NESTING = 4
CONTAINERS = (list, tuple, dict)

optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
_unsearched: dict[tuple[int, str], weakref.ref[Module]] = {}  # attributes, by holder and name
_suspects: list[tuple[str, weakref.WeakValueDictionary[int, Parameter]]] = []


def note_container(holder: Module, name: str) -> None:
    """Have the attribute searched after the next backward pass, by when it has been filled."""
    key = (id(holder), name)
    _unsearched[key] = weakref.ref(holder, lambda _: _unsearched.pop(key, None))
    if _listener not in _listener.active:
        _listener.__enter__()


def _parameters_in(value: Any, holder: Module, nesting: int = 0) -> Iterator[Parameter]:
    if isinstance(value, Parameter):
        yield value
    elif isinstance(value, CONTAINERS):
        for part in list(value.values() if isinstance(value, dict) else value):
            if nesting < MAX_NESTING and not isinstance(part, str | int | float):
                yield from _parameters_in(part, holder, nesting + 1)
    elif hasattr(type(value), "named_modules") and all(x is not holder for x in value.modules()):
        yield from value.parameters()  # unless it is the holder's owner


def _search() -> None:
    while _unsearched:
        (_, name), reference = _unsearched.popitem()
        holder = reference()
        if holder is not None and (found := set(_parameters_in(vars(holder).get(name), holder))):
            hidden = {id(x): x for x in found.difference(holder.parameters())}
            _suspects.append(
                (f"{type(holder).__name__}.{name}", weakref.WeakValueDictionary(hidden))
            )


def _warn_of_unused_gradients() -> None:
    _search()
    for entry in list(_suspects):
        attribute, hidden = entry
        if reached := {hidden.pop(id(x)) for x in list(hidden.values()) if x._grad is not None}:
            groups = (group for own in optimizers for group in vars(own).get("param_groups", ()))
            if reached.difference(*(group["params"] for group in groups)):
                hidden.clear()
                warn(
                    f"{attribute} is a plain container, so its parameters are not registered: they "
                    "get gradients that no optimizer applies. To train them, use nn.ModuleList, "
                    "ModuleDict or ParameterList; if they are meant to stay fixed, freeze them."
                )
        if not hidden:
            _suspects[:] = [other for other in _suspects if other is not entry]
    if not (_suspects or _unsearched):
        with suppress(ValueError):  # another thread has been quicker
            _listener.__exit__()


class _Listener(BackwardListener):
    after_backward = staticmethod(_warn_of_unused_gradients)


_listener = _Listener()  # active while there is something to look at
