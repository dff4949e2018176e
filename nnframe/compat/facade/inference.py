"""`torch.inference_mode`, which programs can ask about although it only acts as `no_grad`."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any

from nnframe.autograd import grad_mode


class _Blocks(threading.local):
    def __init__(self) -> None:
        self.entered: list[tuple[bool, Any]] = []  # each one's mode and switch, the innermost last


_blocks = _Blocks()


def is_inference_mode_enabled() -> bool:
    return bool(_blocks.entered) and _blocks.entered[-1][0]


class inference_mode:
    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: Any = True) -> None:
        self.mode = bool(mode)

    def __enter__(self) -> None:
        switch = grad_mode.inference_mode(self.mode)
        switch.__enter__()
        _blocks.entered.append((self.mode, switch))

    def __exit__(self, *error: object) -> None:
        _blocks.entered.pop()[1].__exit__(*error)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _Resumed(function(*args, **kwargs), self))

        return functools.wraps(function)(
            generate if inspect.isgeneratorfunction(function) else call
        )


class _Resumed(Generator[Any, Any, Any]):
    """A generator that is inside a block while it runs, and outside while it is suspended."""

    def __init__(self, inner: Generator[Any, Any, Any], block: inference_mode) -> None:
        self.inner, self.block = inner, block

    def send(self, value: Any) -> Any:
        with self.block:
            return self.inner.send(value)

    def throw(self, *error: Any) -> Any:
        with self.block:
            return self.inner.throw(*error)
