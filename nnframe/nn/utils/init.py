"""Making a module without initialising it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from nnframe.nn.modules.module import Module

M = TypeVar("M", bound=Module)


def skip_init(module_cls: Callable[..., M], *args: Any, device: Any = "cpu", **kwargs: Any) -> M:
    """Build a module, whose class takes `device`, with tensors that are yet to be filled."""
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
