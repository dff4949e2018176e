"""CUDA C++ to machine code, through NVRTC and a cache on disk."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from cupy.cuda import nvrtc

from nnframe.backends.cuda.library import LibraryError

THREADS = 256  # of every block
_FOLDER = Path(__file__).parent


@cache
def read(name: str) -> str:
    return (_FOLDER.parent / name if name == "scalar.h" else _FOLDER / "kernels" / name).read_text()


def _with_headers(source: str) -> str:
    """One text, so that a change to a header changes the cache's key."""
    return re.sub(r'#include "(.+)"', lambda match: _with_headers(read(match[1])), source)


def _cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "nnframe"
    return Path(os.environ.get("NNFRAME_CACHE") or default) / "cuda"


def build(source: str, kernel: str, arch: int, *options: str) -> tuple[bytes, bytes]:
    """The symbol and the code of `kernel`, which may name an instance of a template."""
    source = _with_headers(source)
    options = (*options, "-std=c++17", "-default-device", f"-DTHREADS={THREADS}", _target(arch))
    key = repr((source, kernel, options, nvrtc.getVersion()))
    path = _cache_folder() / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError):
        checksum, _, entry = path.read_bytes().partition(b"\0")
        if checksum == _checksum(entry):  # the driver does not survive truncated code
            symbol, _, code = entry.partition(b"\0")
            return symbol, code
    symbol, code = _compile(source, kernel, options)
    entry = symbol + b"\0" + code
    with suppress(OSError):  # without a cache, the next process compiles again
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_checksum(entry) + b"\0" + entry)
        os.replace(file.name, path)
    return symbol, code


def _checksum(entry: bytes) -> bytes:
    return hashlib.sha256(entry).hexdigest().encode()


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
