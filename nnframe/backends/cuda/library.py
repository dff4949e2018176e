"""NVIDIA's C libraries, called through ctypes, which costs less host time than any wrapper."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_void_p
from typing import Any

from cuda import pathfinder

from nnframe.backends.cuda import INSTALL
from nnframe.errors import DeviceError, Error

_ARGUMENTS: dict[str, Any] = {
    "p": c_void_p,
    "i": ctypes.c_int,
    "l": ctypes.c_int64,
    "f": ctypes.c_float,
}


class LibraryError(Error):
    """A call that a library refused or failed."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def find(name: str, title: str) -> ctypes.CDLL:
    """Load a library from NVIDIA's pip packages, a conda environment or the system."""
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise DeviceError(f"the GPU needs {title}, which is not installed. {INSTALL}") from None


def find_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def declarer(library: ctypes.CDLL, explain: Callable[[int], str]) -> Callable[[str, str], Any]:
    """What declares a library's functions, so that a failure raises.

    A signature has a letter for each argument: p a pointer, i an int, l 64 bits, f a float.
    """

    def check(status: Any, function: Any, arguments: Any) -> Any:
        if status:
            raise LibraryError(f"{function.__name__} failed: {explain(status)}", status)

    def declare(name: str, signature: str) -> Any:
        function = library[name]
        function.argtypes = [_ARGUMENTS[letter] for letter in signature.replace(" ", "")]
        function.errcheck = check
        return function

    return declare


class Resource:
    """An object of a library, destroyed with the last reference.

    It passes as a pointer. Launches pass its `address`, which ctypes converts five times as fast.
    """

    _as_parameter_: c_void_p | None = None

    def __init__(self, create: Callable[[Any], object], destroy: Callable[[Any], object]) -> None:
        pointer = c_void_p()
        create(byref(pointer))
        self._destroy = destroy
        self._as_parameter_ = pointer
        self.address = pointer.value or 0

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._as_parameter_ and not finalizing():
            self._destroy(self._as_parameter_)
