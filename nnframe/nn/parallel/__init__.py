"""PyTorch's names for two classes of `nnframe.distributed`, which is imported at first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnframe.core.missing import explain_missing

if TYPE_CHECKING:
    from nnframe.distributed import DataParallel as DistributedDataParallel
    from nnframe.distributed import SyncBatchNorm

__all__ = ["DistributedDataParallel", "SyncBatchNorm"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        explain_missing(__name__, __all__)(name)
    return getattr(import_module("nnframe.distributed"), name.removeprefix("Distributed"))
