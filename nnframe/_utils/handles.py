"""The handle that registering a hook returns, on a tensor, a module or an optimizer."""

from __future__ import annotations

import itertools
from typing import Any, Self

_next_id = itertools.count().__next__


class RemovableHandle:
    """Call `remove()` to unregister the hook, or use the handle in a `with` block."""

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = ()) -> None:
        extra = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or ()
        self.registries = (hooks_dict, *extra)
        self.id = _next_id()
        while self.id in hooks_dict:  # an unpickled module brings ids of its own
            self.id = _next_id()

    def remove(self) -> None:
        for registry in self.registries:
            registry.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()
