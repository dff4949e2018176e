"""NVIDIA's C libraries, declared through ctypes.

`cuda-bindings` and `nvmath.bindings` would be two more dependencies, and could take over only the
cold calls, as launches call the functions by their addresses.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_void_p
from importlib import metadata
from typing import Any

from cuda import pathfinder
from cupy.cuda import runtime

from nnframe.backends.cuda import INSTALL
from nnframe.errors import DeviceError, Error

_ARGUMENTS: dict[str, Any] = {
    "p": c_void_p,
    "i": ctypes.c_int,
    "l": ctypes.c_int64,
    "f": ctypes.c_float,
}

# NVIDIA's packages for CUDA 12. Where those for CUDA 13 are installed too, as PyTorch may have
# done, the path finder would prefer them.
_CUDA_12 = {
    "nvrtc": ("nvidia-cuda-nvrtc-cu12", "libnvrtc.so.12", "nvrtc64_120_0.dll"),
    "cublasLt": ("nvidia-cublas-cu12", "libcublasLt.so.12", "cublasLt64_12.dll"),
    "cusparse": ("nvidia-cusparse-cu12", "libcusparse.so.12", "cusparse64_12.dll"),
}
FOR_VOLTA = (
    "Uninstall cupy-cuda13x and nvidia-cudnn-cu13 if they are there, and in a clone of nnframe "
    'run pip install ".[cuda12]" "nvidia-cudnn-cu12<9.11".'
)


class LibraryError(Error):
    """A call that a library refused or failed."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def _for_cuda_12(name: str) -> str | None:
    """Return the path of a library in NVIDIA's package for CUDA 12, if CuPy is built for that."""
    if name not in _CUDA_12 or runtime.runtimeGetVersion() // 1000 != 12:
        return None
    package, *names = _CUDA_12[name]
    files = (file for found in metadata.distributions(name=package) for file in found.files or ())
    return next((str(file.locate()) for file in files if file.name in names), None)


def find(name: str, title: str) -> ctypes.CDLL:
    """Load a library from NVIDIA's pip packages, a conda environment or the system."""
    try:
        return ctypes.CDLL(_for_cuda_12(name) or pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise DeviceError(f"the GPU needs {title}, which is not installed. {INSTALL}") from None
    except pathfinder.DynamicLibUnknownError:
        raise DeviceError(f"finding {title} needs cuda-pathfinder 1.7. {INSTALL}") from None


def require_driver(title: str, package: str, cuda_version: int) -> None:
    """Raise if a library is built for a later CUDA, given as in 13000, than the driver runs."""
    built, driver = cuda_version // 1000, runtime.driverGetVersion() // 1000
    if built > driver:
        raise DeviceError(
            f"the installed {title} is for CUDA {built}, but the NVIDIA driver is for CUDA "
            f"{driver}. Update the driver, or run pip uninstall {package} and then, in a clone of "
            f'nnframe, pip install --force-reinstall ".[cuda{driver}]".'
        )


def find_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def declarer(library: ctypes.CDLL, explain: Callable[[int], str]) -> Callable[[str, str], Any]:
    """Return a function that declares a library's functions, so that a failing status raises.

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

    It passes to ctypes as a pointer. A recorded step takes its `address`.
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
