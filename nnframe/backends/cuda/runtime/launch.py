"""Kernel launches through the driver, as steps that recording.py can record."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_void_p
from functools import cache, cached_property
from operator import itemgetter
from typing import NamedTuple

from nnframe.backends.cuda.runtime import library, nvrtc
from nnframe.backends.cuda.runtime.device import (
    api,
    capability,
    current_device,
)
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.recording import Launch as Launch
from nnframe.backends.cuda.runtime.recording import issue
from nnframe.backends.cuda.runtime.steps import IS_PROGRAMMATIC, STREAM, Argument, Step, c_step
from nnframe.core.runtime.backend import Kernels

Planned = tuple[Launch, int]  # a launch on operands and a workspace, and the workspace's size

KERNELS = Kernels()
PARAMETER_BYTES = 4096  # what every driver allows a launch

# From cuda.h.
CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_LAUNCH_PARAM_END = 0
CU_LAUNCH_PARAM_BUFFER_POINTER = 1
CU_LAUNCH_PARAM_BUFFER_SIZE = 2


def _explain(status: int) -> str:
    text = c_char_p(b"unknown error")
    _driver.cuGetErrorString(status, byref(text))
    return (text.value or b"").decode()


_driver = library.find_driver()
declare = library.declarer(_driver, _explain)
_load_module = declare("cuModuleLoadData", "pp")
_get_function = declare("cuModuleGetFunction", "ppp")
set_attribute = declare("cuFuncSetAttribute", "pii")
_launch_kernel = declare("cuLaunchKernelEx", "pppp")
_memset = declare("cuMemsetD8Async", "pilp")
_PROGRAMMATIC = struct.pack("2q56x", CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1)


class Function:
    """A kernel that compiles in the background, beside others, until its first launch."""

    def __init__(self, source: str, kernel: str, options: tuple[str, ...]) -> None:
        self._built = nvrtc.start(source, kernel, capability(), *options)

    @cached_property
    def address(self) -> int:
        symbol, code = self._built()
        module, function = c_void_p(), c_void_p()
        api.memGetInfo()  # binds a context to this thread
        _load_module(byref(module), code)
        _get_function(byref(function), module, symbol)
        return function.value or 0

    def allow_shared(self, nbytes: int) -> None:
        """Let the kernel be launched with so much dynamic shared memory."""
        set_attribute(self.address, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, nbytes)


@cache
def _function(index: int, source: str, kernel: str, options: tuple[str, ...]) -> Function:
    return Function(source, kernel, options)


def compiled(source: str, kernel: str, *options: str) -> Function:
    """Start compiling a kernel for the current device, unless that has been done."""
    return _function(current_device(), source, kernel, options)


def instance(file: str, template: str, *arguments: object) -> Function:
    """Instantiate a kernel template of a file, with dtypes, numbers, flags or C++ as arguments."""
    names = ", ".join(_spelled(argument) for argument in arguments)
    return compiled(nvrtc.read(file), f"{template}<{names}>" if arguments else template)


def _spelled(argument: object) -> str:
    if isinstance(argument, bool):
        return str(argument).lower()
    return str(getattr(argument, "name", argument))


def geometry(blocks: int, threads: int, shared_bytes: int) -> bytes:
    """Return the fields of a CUlaunchConfig that come before its stream."""
    return struct.pack("8I", blocks, 1, 1, threads, 1, 1, shared_bytes, 0)


class CooperativeLaunch(NamedTuple):
    """The shared memory and the attribute of a cluster launch or a cooperative launch.

    A launch with such an attribute is never a programmatic dependent launch. Its kernel must have a
    single parameter, as a graph takes no packed parameter buffer for it.
    """

    shared_bytes: int = 0
    attribute: ctypes.Array[ctypes.c_char] | None = None  # a CUlaunchAttribute

    def attributes(self) -> bytes:
        return (
            struct.pack("2Q", ctypes.addressof(self.attribute), 1) if self.attribute else bytes(16)
        )


_INDEPENDENT = CooperativeLaunch()


def bind(
    function: Function,
    blocks: int,
    words: int,
    *constants: float,
    cooperative: CooperativeLaunch = _INDEPENDENT,
) -> Launch:
    """Return a launch on the current stream that passes `words` arguments and then `constants`.

    Each constant becomes an int64 or a float64, and structs are given member by member.
    """
    letters = "".join("d" if isinstance(value, float) else "q" for value in constants)
    tail = struct.pack(letters, *constants)
    grid = geometry(blocks, THREADS, cooperative.shared_bytes)

    def launch(*arguments: int) -> None:
        assert len(arguments) == words
        parameters: list[Argument] = [*arguments, tail]
        if cooperative is not _INDEPENDENT:
            config: list[Argument] = [grid, STREAM, cooperative.attributes()]
            return issue(c_step(_launch_kernel, config, function.address, [parameters], 0))
        config = [grid, STREAM, [_PROGRAMMATIC], IS_PROGRAMMATIC]
        extra: list[Argument] = [CU_LAUNCH_PARAM_BUFFER_POINTER, parameters]
        extra += CU_LAUNCH_PARAM_BUFFER_SIZE, [8 * words + len(tail)], CU_LAUNCH_PARAM_END
        return issue(c_step(_launch_kernel, config, function.address, 0, extra))

    return launch


def launch_step(
    function: Function, blocks: int, threads: int, shared_bytes: int, *parameters: Argument
) -> Step:
    """Describe a launch on the current stream. Each parameter is a list of words or an address."""
    grid = geometry(blocks, threads, shared_bytes)
    config: list[Argument] = [grid, STREAM, [_PROGRAMMATIC], IS_PROGRAMMATIC]
    return c_step(_launch_kernel, config, function.address, list(parameters), 0)


def clear(address: int, nbytes: int) -> None:
    """Set bytes to 0 on the current stream."""
    issue(c_step(_memset, address, 0, nbytes, STREAM))


def with_optional_words(present: Sequence[bool], launch: Launch) -> Launch:
    """Wrap a launch that takes 0 for absent operands in one that takes only those `present`."""
    pick = itemgetter(*(sum(present[:i]) if there else -1 for i, there in enumerate(present)))
    return lambda *words: launch(*pick((*words, 0)))
