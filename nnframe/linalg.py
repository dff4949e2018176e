"""Linear algebra, under PyTorch's names."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.core.tensor import Tensor
from nnframe.errors import LinAlgError
from nnframe.ops.linalg import products
from nnframe.ops.linalg.matmul import matmul
from nnframe.ops.linalg.matrix_functions import (
    eigvalsh,
    lstsq,
    matrix_norm,
    matrix_power,
    matrix_rank,
    multi_dot,
    norm,
    pinv,
    solve_triangular,
    svdvals,
    vector_norm,
)
from nnframe.ops.linalg.solvers import cholesky, det, eigh, inv, qr, slogdet, solve, svd
from nnframe.ops.out import give_out, with_out


@with_out
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return products.cross(input, other, dim)


@with_out
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return (x * y).sum(dim)


__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "eigh", "eigvalsh", "inv", "lstsq", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet",
    "solve", "solve_triangular", "svd", "svdvals", "vecdot", "vector_norm",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
give_out(globals())
