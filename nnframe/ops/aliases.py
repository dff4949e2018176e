"""NumPy's keywords, which PyTorch takes beside its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
_OURS = {"axis": "dim", "keepdims": "keepdim"}


def takes_axis(function: F) -> F:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            return function(*args, **{_OURS.get(key, key): x for key, x in kwargs.items()})
        return function(*args)

    return cast(F, call)
