"""What stands behind the names for which doing nothing is right."""

from __future__ import annotations

import contextlib
import typing
from types import SimpleNamespace
from typing import Any


def nothing(*args: Any, **kwargs: Any) -> None:
    """Take a hint, or manage something that does not exist here."""


def false(*args: Any, **kwargs: Any) -> bool:
    """Answer whether something that nnframe lacks is there, or is under way."""
    return False


def true(*args: Any, **kwargs: Any) -> bool:
    return True


def zero(*args: Any, **kwargs: Any) -> int:
    """Count what nnframe has none of."""
    return 0


def decorator(subject: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Leave a function, class or module as it is, with or without options."""
    return decorator if subject is None or isinstance(subject, bool | str) else subject


def second(first: Any, value: Any) -> Any:
    return value


class Block(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """A `with` block, or a decorator, for a setting that changes no result."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class Options(SimpleNamespace):
    """The options of PyTorch's compiler, which change no result. Any can be set."""

    patch = Block


none, off = None, False
annotation: Any = typing.Any
dynamo_options = Options(cache_size_limit=8, recompile_limit=8, suppress_errors=False)
inductor_options = Options(triton=Options())
