"""CUDA C++ to machine code, through NVRTC and a cache on disk."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from nnframe.backends.cuda.runtime import kernel_cache, library
from nnframe.backends.cuda.runtime.library import LibraryError

THREADS = 256  # of every block, but for the warp-specialised GEMM's
FAST_DIVISION = "--prec-div=false"  # within 2 ulp, and without a branch that holds up loads
_BACKENDS = Path(__file__).parents[2]
_compilers = ThreadPoolExecutor(min(os.cpu_count() or 1, 12), "nvrtc")  # it releases the GIL

_library = library.find("nvrtc", "NVRTC")
_library.nvrtcGetErrorString.restype = c_char_p
_declare = library.declarer(_library, lambda status: _library.nvrtcGetErrorString(status).decode())


@cache
def version() -> tuple[int, int]:
    major, minor = c_int(), c_int()
    _declare("nvrtcVersion", "pp")(byref(major), byref(minor))
    return major.value, minor.value


@cache
def architectures() -> list[int]:
    """Return the compute capabilities that this NVRTC compiles for, as in 90 for 9.0."""
    _declare("nvrtcGetNumSupportedArchs", "p")(byref(count := c_int()))
    _declare("nvrtcGetSupportedArchs", "p")(found := (c_int * count.value)())
    return list(found)


@cache
def sources() -> dict[str, Path]:
    """Return the CUDA files and the headers shared with the CPU, by their unique names."""
    files = *_BACKENDS.glob("cuda/**/*.cu*"), *_BACKENDS.glob("common/*.h")
    return {file.name: file for file in files}


@cache
def read(name: str) -> str:
    return sources()[name].read_text()


def _with_headers(source: str, seen: set[str]) -> str:
    """Inline each header once, so that a change to one changes the cache's key."""

    def header(match: re.Match[str]) -> str:
        is_new = match[1] not in seen
        seen.add(match[1])
        return _with_headers(read(match[1]), seen) if is_new else ""

    return re.sub(r'#include "(.+)"', header, source)


def build(source: str, kernel: str, arch: int, *options: str) -> tuple[bytes, bytes]:
    """Return the symbol and the code of `kernel`, which may name an instance of a template."""
    source = _with_headers(source, set())
    options = (*options, "-std=c++17", "-default-device", f"-DTHREADS={THREADS}", _target(arch))
    key = (source, kernel, options, version())
    entry = kernel_cache.cached(key, lambda: b"\0".join(_compile(source, kernel, options)))
    symbol, _, code = entry.partition(b"\0")
    return symbol, code


def start(source: str, kernel: str, arch: int, *options: str) -> Callable[[], tuple[bytes, bytes]]:
    """Begin a `build` in another thread, and return a function that waits for its result."""
    try:
        return _compilers.submit(build, source, kernel, arch, *options).result
    except RuntimeError:  # no thread starts once the main one has ended
        return lambda: build(source, kernel, arch, *options)


@cache
def _target(arch: int) -> str:
    """Return the -arch option. A GPU newer than NVRTC gets PTX, which its driver translates."""
    newest = max(architectures())
    own = "a" * (arch == 90)  # adds Hopper's own instructions
    return f"-arch=sm_{arch}{own}" if arch <= newest else f"-arch=compute_{newest}"


def _output(program: c_void_p, kind: str) -> bytes:
    _declare(f"nvrtcGet{kind}Size", "pp")(program, byref(size := c_size_t()))
    _declare(f"nvrtcGet{kind}", "pp")(program, data := ctypes.create_string_buffer(size.value))
    return data.raw


def _compile(source: str, kernel: str, options: tuple[str, ...]) -> tuple[bytes, bytes]:
    program, symbol, name = c_void_p(), c_char_p(), kernel.encode()
    flags = (c_char_p * len(options))(*(option.encode() for option in options))
    _declare("nvrtcCreateProgram", "ppp ipp")(
        byref(program), source.encode(), b"nnframe.cu", 0, None, None
    )
    try:
        _declare("nvrtcAddNameExpression", "pp")(program, name)
        _declare("nvrtcCompileProgram", "pip")(program, len(flags), flags)
        _declare("nvrtcGetLoweredName", "ppp")(program, name, byref(symbol))
        return symbol.value or b"", _output(program, "CUBIN" if "sm_" in options[-1] else "PTX")
    except LibraryError as error:
        log = _output(program, "ProgramLog").rstrip(b"\0").decode()
        raise LibraryError(f"NVRTC failed on {kernel} ({error}):\n{log}") from None
    finally:
        _declare("nvrtcDestroyProgram", "p")(byref(program))
