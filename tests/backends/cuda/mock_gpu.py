"""A machine with described GPUs, on which the real CUDA back end runs and nothing is computed.

CuPy, the driver and NVIDIA's libraries are replaced by stand-ins that keep books and enforce the
card's limits. They stay for good, so a `Machine` needs a process of its own: see `in_new_process`.
"""

import ctypes
import functools
import importlib
import itertools
import multiprocessing
import struct
import sys
import threading
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock


class Card(NamedTuple):
    name: str
    capability: int
    processors: int
    shared_bytes: int  # that a block may opt in to
    memory: int = 16 << 30


# The limits are those of the CUDA Programming Guide's table of compute capabilities.
V100 = Card("V100", 70, 80, 96 << 10)
T4 = Card("T4", 75, 40, 64 << 10)
A100 = Card("A100", 80, 108, 163 << 10)
RTX_3090 = Card("RTX 3090", 86, 82, 99 << 10)
H100 = Card("H100", 90, 132, 227 << 10)
RTX_5090 = Card("RTX 5090", 120, 170, 99 << 10)

CODE_BYTES = 8 << 20  # of the card, for each module, handle and graph
CLUSTER_SIZE, EARLY_START = 4, 6  # attributes of a launch that need compute capability 9.0


class Request(NamedTuple):
    """The arguments of one compilation."""

    source: str
    kernel: str
    arch: int
    options: tuple


class Launched(NamedTuple):
    """What the driver was given for one kernel."""

    stream: int
    device: int
    attributes: int
    words: list


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _run(module, name, arguments):
    test = getattr(importlib.import_module(module), name).__wrapped__
    warnings.simplefilter("error")
    try:
        test(**arguments)
    except Exception:
        raise
    except BaseException as failure:  # pytest's own cannot be pickled
        raise AssertionError(str(failure)) from None


def isolated(test):
    """Run a test in a process of its own, which its `Machine` takes over."""
    place = test.__module__, test.__name__
    return functools.wraps(test)(lambda **given: in_new_process(_run, *place, given))


def put(pointer, value):
    """Store through the result of `byref`, or at an address."""
    (cell(pointer) if isinstance(pointer, int) else pointer._obj).value = value


cell = ctypes.c_uint64.from_address
Callback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 16)


class Function:
    """A C function, which does what the machine's method of its name does, or else nothing."""

    errcheck = None

    def __init__(self, machine, name):
        self.machine, self.__name__ = machine, name

    def run(self, arguments):
        self.machine.calls[self.__name__] += 1
        return getattr(self.machine, self.__name__, lambda *_: 0)(*arguments) or 0

    def __call__(self, *arguments):
        result = self.run(arguments)
        return self.errcheck(result, self, arguments) if self.errcheck else result

    @functools.cached_property
    def _as_parameter_(self):
        """Its address. No exception passes through C, so one is printed and becomes a status."""

        def callback(*arguments):
            try:
                return self.run(arguments[: len(self.argtypes)])
            except BaseException:
                traceback.print_exc()
                return 999

        return Callback(callback)


class Library:
    def __init__(self, machine):
        self.machine = machine

    def __getitem__(self, name):
        return Function(self.machine, name)

    __getattr__ = __getitem__


class Block:
    def __init__(self, machine, nbytes):
        self.machine, self.nbytes = machine, 0
        if nbytes > machine.free:
            raise MemoryError
        self.ptr, self.nbytes = next(machine.handles) << 36, -(-nbytes // 512) * 512
        machine.pooled += self.nbytes

    def __del__(self):
        self.machine.pooled -= self.nbytes


class Stream:
    def __init__(self, machine, ptr):
        self.machine, self.ptr, self.done = machine, ptr, True

    def use(self):
        self.machine.thread.stream = self

    def record(self, event):
        event.stream = self.ptr
        return event

    def wait_event(self, event):
        self.machine.waits.append((self.ptr, event.stream))

    def synchronize(self):
        self.machine.touch()

    def is_capturing(self):
        return False


class Machine:
    """cuBLASLt and cuDNN offer no algorithm, unless a subclass says otherwise."""

    cuda = driver = 13000
    cudnn = 91900
    is_idle = True  # events are reached as soon as they are recorded

    def __init__(self, card, count=1, real_nvrtc=False):
        self.card, self.count = card, count
        self.calls, self.contexts, self.waits = Counter(), set(), []
        self.requests, self.launches = [], []
        self.shared_bytes = Counter()  # the most that a launch asked for, by request
        self.pooled = self.outside_pool = 0
        self.handles, self.thread = itertools.count(1), threading.local()
        self._install_cupy()

        from nnframe.backends.cuda.runtime import library

        self.find, stand_in = library.find, Library(self)
        library.find_driver = lambda: stand_in
        library.find = lambda name, title: (
            self.find(name, title) if real_nvrtc and name == "nvrtc" else stand_in
        )

        from nnframe.backends.cuda.runtime import nvrtc

        nvrtc.start = self._note

    def _note(self, source, kernel, arch, *options):
        self.requests.append(Request(source, kernel, arch, options))
        number = len(self.requests)
        return lambda: (b"%d" % number, b"")

    @property
    def free(self):
        return self.card.memory - self.pooled - self.outside_pool

    def device(self):
        return getattr(self.thread, "device", 0)

    def touch(self):
        """Nearly every call of CUDA's runtime makes a context on the current device."""
        self.contexts.add(self.device())

    def _set_device(self, index):
        self.thread.device = index
        self.touch()

    def _allocate(self, nbytes):
        self.touch()
        return Block(self, nbytes)

    def _pin(self, nbytes):
        self.touch()
        buffer = ctypes.create_string_buffer(min(nbytes, 1 << 24) + 64)
        return SimpleNamespace(buffer=buffer, ptr=-(-ctypes.addressof(buffer) // 64) * 64)

    def _copy(self, target, source, nbytes, kind, stream=0):
        self.touch()
        if kind == "to host":
            ctypes.memset(target, 0, min(nbytes, 1 << 24))

    def _install_cupy(self):
        cupy, card, null = mock.MagicMock(), self.card, Stream(self, 0)
        cuda, api, pool = cupy.cuda, cupy.cuda.runtime, cupy.get_default_memory_pool()
        api.CUDARuntimeError = type("CUDARuntimeError", (RuntimeError,), {})
        api.getDeviceCount, api.getDevice = lambda: self.count, self.device
        api.setDevice, api.deviceSynchronize = self._set_device, self.touch
        api.runtimeGetVersion, api.driverGetVersion = lambda: self.cuda, lambda: self.driver
        api.memGetInfo = lambda: self.touch() or (self.free, card.memory)
        api.memcpy, api.memcpyAsync, api.memcpyDeviceToHost = self._copy, self._copy, "to host"
        api.getDeviceProperties = lambda index: {
            "name": card.name.encode(),
            "major": card.capability // 10,
            "minor": card.capability % 10,
            "multiProcessorCount": card.processors,
            "sharedMemPerBlockOptin": card.shared_bytes,
            "totalGlobalMem": card.memory,
        }
        cuda.alloc, cuda.Memory, cuda.alloc_pinned_memory = *[self._allocate] * 2, self._pin
        cuda.Event = lambda *_, **__: SimpleNamespace(done=self.is_idle)
        cuda.Stream.side_effect, cuda.Stream.null = (
            lambda **_: Stream(self, next(self.handles)),
            null,
        )
        cuda.get_current_stream = lambda index=None: getattr(self.thread, "stream", null)
        pool.malloc = self.malloc = self._allocate
        cuda.get_allocator = lambda: self.malloc
        pool.used_bytes = pool.total_bytes = lambda: self.pooled
        sys.modules.update({"cupy": cupy, "cupy.cuda": cuda, "cupyx": mock.MagicMock()})

    # The driver

    def _load(self, *_):
        if self.free < CODE_BYTES:
            return 2  # CUDA_ERROR_OUT_OF_MEMORY
        self.outside_pool += CODE_BYTES

    cuModuleLoadData = cuGraphInstantiateWithFlags = cudnnCreate = cublasLtCreate = _load

    def cuDevicePrimaryCtxGetState(self, index, flags, active):
        put(active, index in self.contexts)

    def cuModuleGetFunction(self, function, module, symbol):
        put(function, int(symbol))

    def cuStreamGetCaptureInfo_v2(self, stream, status, identity, graph, nodes, count):
        nodes._obj.contents = ctypes.c_void_p(1)
        put(count, 1)

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute != 8 or value <= self.card.shared_bytes

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, count, *_):
        put(count, 1)

    def cuOccupancyMaxActiveClusters(self, count, *_):
        put(count, 4)

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        fields = struct.unpack("8I3Q", ctypes.string_at(config, 56))
        blocks, _, _, threads, _, _, shared, _, stream, attribute, attributes = fields
        nbytes = cell(cell(extra + 24).value).value if extra else 0
        words = (ctypes.c_uint64 * (nbytes // 8)).from_address(extra and cell(extra + 8).value)
        self.launches.append(Launched(stream, self.device(), attributes, words[:]))
        assert 0 < blocks < 1 << 31 and threads <= 1024 and nbytes <= 4096
        if attributes and ctypes.c_int.from_address(attribute).value in (CLUSTER_SIZE, EARLY_START):
            assert self.card.capability >= 90
        request = self.requests[function - 1]
        self.shared_bytes[request] = max(self.shared_bytes[request], shared)

    # The libraries

    def nvrtcVersion(self, major, minor):
        put(major, self.cuda // 1000)

    def nvrtcGetNumSupportedArchs(self, count):
        put(count, 2)

    def nvrtcGetSupportedArchs(self, found):
        found[:] = 75 if self.cuda >= 13000 else 50, 121

    def cudnnGetVersion(self):
        return self.cudnn

    def cudnnGetCudartVersion(self):
        return self.cuda

    cublasLtGetCudartVersion = cudnnGetCudartVersion

    def cudnnGetErrorString(self, status):
        return b"status %d" % status

    cublasLtGetStatusString = cudnnGetErrorString

    def cudnnSetRNNDescriptor_v8(self, *_):
        return 3000  # CUDNN_STATUS_NOT_SUPPORTED
