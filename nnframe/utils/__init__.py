"""Data loading and activation checkpointing, where PyTorch has them."""

from typing import TYPE_CHECKING

from nnframe.core.missing import import_on_use

if TYPE_CHECKING:
    from nnframe.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
__getattr__ = import_on_use(globals())
