"""Data loading and activation checkpointing, where PyTorch has them."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use

if TYPE_CHECKING:
    from nnframe.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
__getattr__ = import_on_use(globals())
