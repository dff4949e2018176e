"""Linear algebra, under PyTorch's names."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import explain_missing
from nnframe.core.dtypes import promote_types
from nnframe.core.tensor import Tensor
from nnframe.errors import LinAlgError as LinAlgError
from nnframe.ops import on_use as _on_use  # noqa: F401 (declares many of them)
from nnframe.ops.linalg import blas
from nnframe.ops.registry import NAMESPACES, export


@export(only="linalg")
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return blas.cross(input, other, dim)


@export(only="linalg")
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return A.diagonal(offset, dim1, dim2)


@export(only="linalg")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Sum in float32 at least, as the products can overflow half precision."""
    dtype = promote_types(x.dtype, y.dtype)
    total = (x.conj().to(dtype.compute) * y).sum(dim)
    return total.to(dtype) if dtype.is_inexact else total


if TYPE_CHECKING:
    from nnframe._stubs.linalg import *  # noqa: F403
else:
    globals().update(NAMESPACES["linalg"])
    __all__ = ["LinAlgError", *NAMESPACES["linalg"]]
    __getattr__ = explain_missing(__name__, __all__)
