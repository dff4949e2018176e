"""What all kernels run on: devices, memory, compilation, launches and CUDA graphs.

This package imports without CuPy. The modules in `__all__` are imported at their first use as
attributes, which raises a DeviceError if the machine has no GPU.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["device", "device_assert"]

if TYPE_CHECKING:
    from nnframe.backends.cuda.runtime import device, device_assert
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from nnframe.backends.cuda import require

        require()
        return import_module(f"{__name__}.{name}")
