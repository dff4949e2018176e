"""The dicts in which a module keeps its parameters, buffers, children and hooks."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from nnframe.core import edits
from nnframe.core.modes import announce_rebinding

MEMBERS = ("_parameters", "_buffers", "_modules")
CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
WATCHED = (*MEMBERS, *CALL_HOOKS)  # these count as edits
OTHERS = (
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _noting(method: Callable[..., Any]) -> Any:
    def edit(*args: Any, **kwargs: Any) -> Any:
        announce_rebinding(args[0])
        edits.note()
        return method(*args, **kwargs)

    return edit


class Registry(OrderedDict[Any, Any]):
    """An ordered dict that counts as an edit of its module whenever it changes."""

    __setitem__ = _noting(OrderedDict.__setitem__)
    __delitem__ = _noting(OrderedDict.__delitem__)
    pop = _noting(OrderedDict.pop)
    popitem = _noting(OrderedDict.popitem)
    clear = _noting(OrderedDict.clear)

    def move_to_end(self, key: Any, last: bool = True) -> None:
        self[key] = self.pop(key)  # as a new order alone would leave the dict's version as it is
        super().move_to_end(key, last)


def empty_registries() -> dict[str, Any]:
    registries: dict[str, Any] = {name: Registry() for name in WATCHED}
    registries |= {name: OrderedDict() for name in OTHERS}
    return registries | {"_non_persistent_buffers_set": set()}
