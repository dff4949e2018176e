"""`torch.inference_mode`, which programs can ask about although it only acts as `no_grad`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from nnframe.autograd.grad_mode import Switch

_is_enabled = ContextVar("inference_mode", default=False)


def is_inference_mode_enabled() -> bool:
    return _is_enabled.get()


class inference_mode(Switch):
    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: Any = True) -> None:
        super().__init__(not mode, has_tangents=False)

    @contextmanager
    def block(self) -> Iterator[None]:
        former = _is_enabled.get()
        _is_enabled.set(not self.enabled)
        try:
            with super().block():
                yield
        finally:
            _is_enabled.set(former)
