"""The back end for NVIDIA GPUs. This file imports without CuPy, and says what a machine lacks."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnframe.backends.flags import Matmul
from nnframe.errors import DeviceError

if TYPE_CHECKING:
    from nnframe.core.backend import Backend, Memory
    from nnframe.core.device import Device
    from nnframe.core.spec import Spec

INSTALL = (
    'In a clone of nnframe, run pip install ".[cuda13]", '
    'or ".[cuda12]" if nvidia-smi shows a CUDA version below 13.'
)
matmul = Matmul()
_OLD_DRIVER, _NO_DEVICE = 35, 100  # values of cudaError_t


@cache
def _survey() -> tuple[int, str]:
    """The number of GPUs, and the reason if it is 0."""
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return 0, f"CuPy is not installed. {INSTALL}"
        return 0, f"CuPy is installed but cannot be imported ({str(error).strip()}). {INSTALL}"
    runtime = cupy.cuda.runtime
    try:
        return runtime.getDeviceCount(), ""
    except runtime.CUDARuntimeError as error:
        driver = runtime.driverGetVersion()
        if not driver:
            return 0, "no NVIDIA driver is installed. Install one, until nvidia-smi lists the GPU."
        if error.status == _OLD_DRIVER:
            return 0, (
                f"the NVIDIA driver is for CUDA {driver // 1000}, too old for this CuPy. "
                f"Update the driver, or uninstall CuPy and install another. {INSTALL}"
            )
        if error.status == _NO_DEVICE:
            return 0, "the NVIDIA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        return 0, f"the NVIDIA driver does not start ({error}). Check nvidia-smi."


def device_count() -> int:
    return _survey()[0]


def require(index: int = 0) -> None:
    """Raise unless this GPU exists."""
    count, reason = _survey()
    if not count:
        raise DeviceError(f'the device "cuda" is not available: {reason}')
    if not 0 <= index < count:
        names = ", ".join(f'"cuda:{i}"' for i in range(count))
        raise DeviceError(f'there is no device "cuda:{index}". This machine has {names}.')


@cache
def part(name: str) -> Any:
    """A module of this package. They all need CuPy and a GPU."""
    require()
    return import_module(f"{__name__}.{name}")


def current_device() -> int:
    return int(part("runtime").chosen_device())


def load(device: Device) -> Backend:
    require(device.index or 0)
    with part("runtime").on_device(device.index):
        backend: Backend = part("backend").Cuda(device.index or 0)
    return backend


def as_cupy(owner: object, address: int, spec: Spec) -> Any:
    """Device memory as a CuPy array that keeps `owner` alive. It counts as a read."""
    return part("interop").as_cupy(owner, address, spec)


def borrow(array: object) -> tuple[object, int, Spec]:
    """The owner, address and spec of another library's array on a GPU."""
    result: tuple[object, int, Spec] = part("interop").borrow(array)
    return result


def allocate_pinned(nbytes: int) -> Memory:
    """Page-locked host memory, which a GPU can copy from while the host goes on."""
    with (runtime := part("runtime")).on_device(runtime.device_in_use()):
        memory: Memory = part("transfer").Pinned(nbytes)
    return memory
