"""Sparse tensors in CSR format. The usual operators and functions take them."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.ops.linalg.blas import addmm
from nnframe.ops.linalg.matmul import mm
from nnframe.sparse import overrides  # noqa: F401 (gives CSR tensors their overrides)

__all__ = ["addmm", "mm"]
__getattr__ = explain_missing(__name__, __all__)
