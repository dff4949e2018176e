"""The errors that nnframe raises.

Each is the built-in kind that fits and also a RuntimeError, which is what PyTorch programs catch.
"""

from __future__ import annotations

import os
import sys
import warnings
from types import CodeType, FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep
_PLUMBING = "call", "decomposed", "forward", "function", "method"  # frames that name no op


class Error(RuntimeError):
    """An error that can say in which layer it happened."""

    layer: str | None = None
    check: object = None  # which check of a tensor's values has failed, if any

    def __str__(self) -> str:
        message = super().__str__()
        return f"{message}\n  In {self.layer}." if self.layer else message


class ShapeError(Error, ValueError):
    """Sizes that do not fit the op, or each other."""


class ArgumentError(Error, ValueError):
    """An argument outside the values that it may take."""


class MemberNameError(ArgumentError, KeyError):
    """A name that a module's parameter, buffer or child cannot have."""

    __str__ = RuntimeError.__str__  # a KeyError would put it in quotes


class DTypeError(Error, TypeError):
    """A type of element, or of argument, that the op does not take."""


class DeviceError(Error, ValueError):
    """A device that is missing, or operands on different devices."""


class OutOfRangeError(Error, IndexError):
    """An index, an axis or a class label that points outside its tensor."""


class DivisionError(Error, ZeroDivisionError):
    """An integer division or remainder by zero."""


class WriteError(Error):
    """A write in place that would give a wrong result."""


class AutogradError(Error):
    """A gradient that cannot be computed."""


class SparseError(Error, TypeError):
    """A sparse tensor where only a dense one will do."""


class LinAlgError(Error):
    """A matrix that is singular, or otherwise unfit for a solver."""


class FileError(Error, ValueError):
    """A file that is damaged, or is not what it was taken for."""


class DistributedError(Error):
    """Ranks that cannot meet, or that do not do the same thing."""


class OutOfMemoryError(Error, MemoryError):
    """A device that has no room, even with all that can be moved out gone."""


class AnomalyError(Error, FloatingPointError):
    """A NaN or an infinity where there should be a number."""

    __str__ = RuntimeError.__str__  # the message has the layer already


class TraceError(Error):
    """What a traced or compiled function cannot do. The message ends with the user's line."""

    def __init__(self, message: str) -> None:
        super().__init__(f"{message}\n  At {users_line()}.")


def _users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def users_line() -> str:
    """Return the innermost line on the stack that is not nnframe's own, for a message."""
    frame = _users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def users_site() -> tuple[CodeType, int]:
    """Return that line as a code object and an offset, which is quicker than finding its number."""
    frame = _users_frame()
    return frame.f_code, frame.f_lasti


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line. Compiled functions have no frames, so no fixed depth finds it."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def users_call(unknown: str = "this function") -> str:
    """Return the name of the nnframe function that the user's line called, for a message.

    A compiled function has no frame to name it, and is then called `unknown`.
    """
    frame, name = sys._getframe(1), unknown
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        own = frame.f_code.co_name.strip("_")
        if own.isidentifier() and own not in _PLUMBING:
            name = own
        frame = frame.f_back
    return name


def bad_index(op: str, index: int, size: int) -> OutOfRangeError:
    """Return the error that every back end raises for an index found inside a tensor."""
    error = OutOfRangeError(
        f"{op}: index {index} is out of range for size {size}. "
        f"Use values from 0 to {size - 1}, or make that size larger."
    )
    error.check = op, size
    return error


def is_pytorchs(value: object) -> bool:
    """Tell whether the value is one of PyTorch's own tensors or modules."""
    return any(
        kind.__name__ in ("Tensor", "Module") and kind.__module__.partition(".")[0] == "torch"
        for kind in type(value).__mro__
    )


def refuse(op: str, **used: object) -> None:
    """Raise for the first of these PyTorch arguments that is set, as nnframe lacks it."""
    for name, value in used.items():
        if value:
            raise NotImplementedError(f"{op}: nnframe does not support the argument `{name}`.")
