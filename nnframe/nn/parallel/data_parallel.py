"""PyTorch's wrapper for several GPUs in one process, which many programs put around any model."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from nnframe import cuda
from nnframe.core.device import DeviceLike, resolve
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.modules.module import Module


class DataParallel(Module):
    """Runs `module` on one device, under the keys "module.…". Several take `mpiexec`."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids = list(device_ids or range(cuda.device_count())) * cuda.is_available()
        self.output_device = (
            self.device_ids[0] if output_device is None and self.device_ids else output_device
        )
        self.dim = dim
        if len(self.device_ids) > 1:
            if resolve(self.output_device) != resolve(self.device_ids[0]):
                raise ArgumentError(
                    "nn.DataParallel runs on the first of device_ids and leaves its results there, "
                    f"so output_device cannot be {output_device!r}."
                )
            warnings.warn(
                "nn.DataParallel uses one GPU. For all, see nnframe.distributed.", stacklevel=2
            )
        if self.device_ids:
            module.cuda(self.device_ids[0])

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        def moved(x: Any) -> Any:
            return x.to(self.device_ids[0]) if self.device_ids and isinstance(x, Tensor) else x

        return self.module(*map(moved, inputs), **{key: moved(x) for key, x in keywords.items()})
