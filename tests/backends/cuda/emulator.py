"""A mock GPU that computes: the host's C++ compiler builds each kernel, and fibers run its threads.

It is slow, and has no cuBLASLt, cuDNN or graphs, but it shows without a GPU whether the kernels'
indexing, barriers and shuffles are right. A misaligned vector or a read past a tensor's last page
ends the process. `pytest -m gpu -p tests.backends.cuda.emulator` runs tests of the GPU on it.
"""

import ctypes
import functools
import mmap
import re
import subprocess
import tempfile
from pathlib import Path

from tests.backends.cuda.mock_gpu import A100, Machine

CARD = A100._replace(processors=2)  # so that small tensors take the paths of large ones
_ASM = re.compile(r'asm(?: volatile)?\(\s*"([\w.]+)[^"]*"((?:[^";]|"[^"]*")*)\);')
_DYNAMIC = re.compile(r"extern __shared__ (.*)\[\];")
_FLAGS = "-std=c++17 -O1 -w -shared -fPIC -fno-strict-aliasing -fcf-protection=none -fno-gnu-unique"
_CHECKS = "-fsanitize=alignment,bounds -fno-sanitize-recover -U_FORTIFY_SOURCE"
_libc = ctypes.CDLL(None)


def _as_call(match):
    """Turn an instruction of inline PTX into a call of its function in emulator.h."""
    _, *sections = re.sub(r'"[^"]*"', "", match[2]).split(":")
    operands = ", ".join(filter(str.strip, sections[:2]))
    return f"ptx::{match[1].replace('.', '_')}({operands});"


@functools.cache
def _built(request):
    from nnframe.backends.cuda.runtime import kernel_cache, nvrtc

    text = nvrtc._with_headers(request.source, set())
    source = "\n".join([
        f"#define THREADS {nvrtc.THREADS}",
        Path(__file__).with_suffix(".h").read_text(),
        _DYNAMIC.sub(r"static \1[1 << 14];", _ASM.sub(_as_call, text)),
        f'extern "C" bool run(unsigned blocks, const char* parameters, bool together) {{'
        f" return emulator::launch<::{request.kernel}>(blocks, parameters, together); }}",
    ])  # fmt: skip
    with tempfile.NamedTemporaryFile(suffix=".so") as file:

        def build():
            command = ["g++", *f"{_FLAGS} {_CHECKS} -xc++ - -o".split(), file.name]
            subprocess.run(command, input=source, text=True, check=True)
            return Path(file.name).read_bytes()

        Path(file.name).write_bytes(kernel_cache.cached((source, _FLAGS, _CHECKS), build))
        run = ctypes.CDLL(file.name).run
    run.restype = ctypes.c_bool
    return run


class _Memory:
    """Bytes that read as NaN, and end just before a page that cannot be touched."""

    def __init__(self, nbytes):
        nbytes = -(-nbytes // 512) * 512  # as CuPy rounds, on which the free lists rely
        size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        self.pages = mmap.mmap(-1, size + mmap.PAGESIZE)
        end = ctypes.addressof(ctypes.c_char.from_buffer(self.pages)) + size
        _libc.mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0)
        self.ptr = end - nbytes
        ctypes.memset(self.ptr, 0xFF, nbytes)


class Emulator(Machine):
    def __init__(self):
        super().__init__(CARD)
        from nnframe.backends.cuda.backend import Cuda
        from nnframe.core.runtime.backend import Backend

        Cuda.make_runner = Backend.make_runner

    def _allocate(self, nbytes):
        return _Memory(nbytes)

    _pin = _allocate

    def _copy(self, target, source, nbytes, kind, stream=0):
        ctypes.memmove(target, source, nbytes)

    def _load(self, *_):
        return 0

    cuModuleLoadData = _load

    def cuMemcpyDtoHAsync_v2(self, target, source, nbytes, stream):
        ctypes.memmove(target, source, nbytes)

    def cuMemsetD8Async(self, address, value, nbytes, stream):
        ctypes.memset(address, value, nbytes)

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        super().cuLaunchKernelEx(config, function, parameters, extra)
        words, blocks = self.launches.pop().words, ctypes.c_uint32.from_address(config).value
        run = _built(self.requests[function - 1])
        given = (
            (ctypes.c_uint64 * len(words))(*words)
            if extra
            else ctypes.c_void_p.from_address(parameters)
        )
        assert run(blocks, given, not extra), "a block is deadlocked"


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:.*a naive kernel runs it")
    Emulator()
