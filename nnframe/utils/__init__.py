"""Data loading, under PyTorch's name for it."""

from typing import TYPE_CHECKING

from nnframe.core.missing import import_on_use

if TYPE_CHECKING:
    from nnframe.utils import data

__all__ = ["data"]
__getattr__ = import_on_use(globals())
