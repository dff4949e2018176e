"""Tensors in compressed sparse rows. The usual operators and functions take them."""

from nnframe.core.missing import explain_missing
from nnframe.ops.linalg import mm
from nnframe.ops.products import addmm

__all__ = ["addmm", "mm"]
__getattr__ = explain_missing(__name__, __all__)
