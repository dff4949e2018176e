"""CUDA C++ to machine code, through NVRTC and a cache on disk."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from cupy.cuda import nvrtc

from nnframe.backends.cuda import disk
from nnframe.backends.cuda.library import LibraryError

THREADS = 256  # of every block
_FOLDER = Path(__file__).parent
_compilers = ThreadPoolExecutor(min(os.cpu_count() or 1, 12), "nvrtc")  # it releases the GIL


@cache
def read(name: str) -> str:
    """A file of kernels, or one of the .h files that the CPU shares."""
    return (
        (_FOLDER.parent if name.endswith(".h") else _FOLDER / "kernels").joinpath(name).read_text()
    )


def _with_headers(source: str, seen: set[str]) -> str:
    """One text, so that a change to a header changes the cache's key. Each is included once."""

    def header(match: re.Match[str]) -> str:
        is_new = match[1] not in seen
        seen.add(match[1])
        return _with_headers(read(match[1]), seen) if is_new else ""

    return re.sub(r'#include "(.+)"', header, source)


def build(source: str, kernel: str, arch: int, *options: str) -> tuple[bytes, bytes]:
    """The symbol and the code of `kernel`, which may name an instance of a template."""
    source = _with_headers(source, set())
    options = (*options, "-std=c++17", "-default-device", f"-DTHREADS={THREADS}", _target(arch))
    key = (source, kernel, options, nvrtc.getVersion())
    entry = disk.cached(key, lambda: b"\0".join(_compile(source, kernel, options)))
    symbol, _, code = entry.partition(b"\0")
    return symbol, code


def start(source: str, kernel: str, arch: int, *options: str) -> Callable[[], tuple[bytes, bytes]]:
    """Begin a `build` in another thread, and return what waits for it."""
    try:
        return _compilers.submit(build, source, kernel, arch, *options).result
    except RuntimeError:  # no thread starts once the main one has ended
        return lambda: build(source, kernel, arch, *options)


@cache
def _target(arch: int) -> str:
    """A GPU that is newer than NVRTC gets PTX, which its driver translates."""
    newest = max(nvrtc.getSupportedArchs())
    return f"-arch=sm_{arch}" if arch <= newest else f"-arch=compute_{newest}"


def _compile(source: str, kernel: str, options: tuple[str, ...]) -> tuple[bytes, bytes]:
    program = nvrtc.createProgram(source, "nnframe.cu", (), ())
    try:
        nvrtc.addNameExpression(program, kernel)
        nvrtc.compileProgram(program, options)
        code = nvrtc.getCUBIN(program) if "sm_" in options[-1] else nvrtc.getPTX(program)
        return nvrtc.getLoweredName(program, kernel).encode(), code
    except nvrtc.NVRTCError:
        raise LibraryError(f"NVRTC failed on {kernel}:\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)
