"""Sparse tensors in COO and CSR format. The usual operators and functions take them."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.ops.linalg.blas import addmm
from nnframe.ops.linalg.matmul import mm
from nnframe.sparse import overrides  # noqa: F401 (gives sparse tensors their overrides)
from nnframe.sparse.creation import DoubleTensor, FloatTensor, LongTensor
from nnframe.sparse.functional import log_softmax, softmax, sum

__all__ = [
    "DoubleTensor", "FloatTensor", "LongTensor", "addmm", "log_softmax", "mm", "softmax", "sum",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
