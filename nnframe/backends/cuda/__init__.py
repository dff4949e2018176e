"""The back end for NVIDIA GPUs. This file imports without CuPy, and says what a machine lacks."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from nnframe.backends.cuda import runtime
from nnframe.backends.flags import Matmul
from nnframe.errors import DeviceError

if TYPE_CHECKING:
    from nnframe.core.device import Device
    from nnframe.core.runtime.backend import Backend, Memory
    from nnframe.core.spec import Spec

INSTALL = (
    'In a clone of nnframe, run pip install ".[cuda13]", '
    'or ".[cuda12]" if nvidia-smi shows a CUDA version below 13.'
)
matmul = Matmul()
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # cudaErrorInsufficientDriver and cudaErrorNoDevice


@cache
def _survey() -> tuple[int, str]:
    """Return the number of GPUs, and the reason if it is 0."""
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return 0, f"CuPy is not installed. {INSTALL}"
        return 0, f"CuPy is installed but cannot be imported ({str(error).strip()}). {INSTALL}"
    api = cupy.cuda.runtime
    try:
        return api.getDeviceCount(), ""
    except api.CUDARuntimeError as error:
        driver = api.driverGetVersion()
        if not driver:
            return 0, "no NVIDIA driver is installed. Install one, until nvidia-smi lists the GPU."
        if error.status == _INSUFFICIENT_DRIVER:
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


def current_device() -> int:
    """Return the index of the GPU that "cuda" means in this thread."""
    return runtime.device.chosen_device()


def load(device: Device) -> Backend:
    """Create the back end of one GPU."""
    require(device.index or 0)
    with runtime.device.on_device(device.index):
        from nnframe.backends.cuda.backend import Cuda

        return Cuda(device.index or 0)


def as_cupy(owner: object, address: int, spec: Spec) -> Any:
    """Wrap device memory in a CuPy array that keeps `owner` alive, after waiting for the stream."""
    require()
    from nnframe.backends.cuda.runtime import interop

    return interop.as_cupy(owner, address, spec)


def borrow(array: object) -> tuple[object, int, Spec]:
    """Return the owner, address and spec of another library's array on a GPU."""
    require()
    from nnframe.backends.cuda.runtime import interop

    return interop.borrow(array)


def allocate_pinned(nbytes: int) -> Memory:
    """Allocate page-locked host memory, which a GPU can copy from asynchronously."""
    with runtime.device.on_device(runtime.device.device_in_use()):
        from nnframe.backends.cuda.runtime.transfer import Pinned

        return Pinned(nbytes)
