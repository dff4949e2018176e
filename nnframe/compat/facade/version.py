"""The version of PyTorch that the facade follows."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from nnframe.cuda import is_available


def _release(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    numbers = re.match(r"[\d.]*", text)[0].split(".")  # type: ignore[index]
    return tuple(int(number or 0) for number in [*numbers, "", ""][:3])


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    return lambda self, other: compare(_release(self), _release(other))


class TorchVersion(str):
    """A string that compares as a version, with strings and with tuples of numbers."""

    __lt__, __le__, __eq__, __ne__, __ge__, __gt__ = map(
        _comparison, (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)
    )
    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


TORCH, TORCHVISION = TorchVersion("2.13.0+nnframe"), "0.28.0+nnframe"


def __getattr__(name: str) -> str | None:
    """Find `cuda`, the version of the CUDA runtime, only for a program that asks."""
    if name != "cuda":
        raise AttributeError(name)
    if not is_available():
        return None
    from nnframe.backends.cuda.runtime.device import api

    number = api.runtimeGetVersion()
    return f"{number // 1000}.{number % 1000 // 10}"
