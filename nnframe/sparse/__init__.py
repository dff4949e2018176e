"""Sparse tensors in COO and CSR format. The usual operators and functions take them."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use
from nnframe.ops.linalg.blas import addmm
from nnframe.ops.linalg.matmul import mm

if TYPE_CHECKING:  # embeddings and optimizers import this package, and need none of these
    from nnframe.sparse.creation import DoubleTensor, FloatTensor, LongTensor
    from nnframe.sparse.functional import log_softmax, softmax, sum

__all__ = [
    "DoubleTensor", "FloatTensor", "LongTensor", "addmm", "log_softmax", "mm", "softmax", "sum",
]  # fmt: skip
__getattr__ = import_on_use(
    globals(),
    {"creation": "DoubleTensor FloatTensor LongTensor", "functional": "log_softmax softmax sum"},
)
