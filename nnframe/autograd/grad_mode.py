"""Switching the tape on and off, for a block or a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast, overload

from nnframe.core.modes import ForwardMode, thread, using

F = TypeVar("F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    return thread.grad


def _block(enabled: bool, has_tangents: bool) -> using:
    """Switch the tape. Inside forward mode, a guard keeps taping what tangents need."""
    stack = thread.stack
    if enabled or not stack:
        return using(grad=enabled)
    guard = next((mode.guard for mode in stack if isinstance(mode, ForwardMode)), None)
    if not has_tangents:
        return using(without=guard, grad=False)
    return using(guard, grad=False) if guard and thread.grad else using(grad=False)


class Switch:
    def __init__(self, enabled: bool, has_tangents: bool = True) -> None:
        self.enabled, self.has_tangents = bool(enabled), has_tangents
        self.blocks: list[AbstractContextManager[None]] = []

    def block(self) -> AbstractContextManager[None]:
        return _block(self.enabled, self.has_tangents)

    def __enter__(self) -> None:
        self.blocks.append(block := self.block())
        block.__enter__()

    def __exit__(self, *error: object) -> None:
        self.blocks.pop().__exit__(None, None, None)

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.block():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            inner = function(*args, **kwargs)
            resume, sent = inner.send, None
            while True:
                try:
                    value = self(resume)(sent)
                except StopIteration as end:
                    return end.value
                try:
                    resume, sent = inner.send, (yield value)
                except BaseException as error:
                    resume, sent = inner.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(F, functools.wraps(function)(wrapper))


class _SetNow(Switch):
    """A switch that takes effect at once, so that it also works as a plain call."""

    def __init__(self, enabled: bool) -> None:
        super().__init__(enabled)
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: F) -> F:
        self.__exit__()
        return Switch(self.enabled)(function)


@overload
def no_grad() -> Switch: ...
@overload
def no_grad(function: F) -> F: ...
def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Put nothing on the tape: `with no_grad():`, `@no_grad()` or `@no_grad`."""
    return Switch(False)(function) if function else Switch(False)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Undo `no_grad` for a block or a function."""
    return Switch(True)(function) if function else Switch(True)


def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    """Act as `no_grad`, and stop tangents too. Its tensors have none of PyTorch's restrictions."""
    return inference_mode()(mode) if callable(mode) else Switch(not mode, has_tangents=False)


def set_grad_enabled(mode: bool) -> Any:
    return _SetNow(mode)
