"""Tracing a user's model on shapes alone, as `scan`, `summary` and the ONNX export do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any

from nnframe.compiler.recorder import Trace
from nnframe.core.modes import thread
from nnframe.nn.modules import registry
from nnframe.nn.modules.module import Module

_ABSENT = object()


class DryRun(Trace):
    """A trace that restores the attributes of the modules that run, which may hold its tensors."""

    def __init__(self) -> None:
        super().__init__()
        self._modules: set[int] = set()
        self._holders: list[tuple[str, dict[Any, Any], dict[Any, Any]]] = []  # with their copies

    def enters(self, module: Module) -> None:
        if id(module) in self._modules:
            return
        for name, part in module.named_modules(prefix=type(module).__name__):
            if id(part) not in self._modules:
                self._modules.add(id(part))
                holders = [vars(part), *(getattr(part, own) for own in registry.WATCHED)]
                self._holders += [(name, holder, dict(holder)) for holder in holders]

    def changed_attributes(self) -> list[str]:
        return [
            f"{name}.{key}"
            for name, now, before in self._holders
            if list(now) != list(before) or not all(map(is_, now.values(), before.values()))
            for key in now | before
            if now.get(key, _ABSENT) is not before.get(key, _ABSENT)
        ]

    @contextmanager
    def watching(self) -> Iterator[list[str]]:
        """Record, and afterwards fill the list with the attributes that were restored."""
        changed: list[str] = []
        try:
            with self.recording(thread.grad):
                yield changed
        finally:
            changed += self.changed_attributes()
            for _, now, before in self._holders if changed else ():
                now.clear()
                now.update(before)
