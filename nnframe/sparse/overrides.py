"""What `matmul`, `linear`, `conv2d` and `max_pool2d` do with a CSR tensor, after their checks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.errors import users_call
from nnframe.ops.checks import same_dtype
from nnframe.ops.nn.pool import Axis
from nnframe.sparse.base import dense_only
from nnframe.sparse.conv import convolve, max_pool
from nnframe.sparse.matmul import spgemm, spmm
from nnframe.sparse.tensor import SparseTensor


def _matmul(a: Any, b: Any) -> Tensor:
    left, right = (x.values() if x.is_sparse_csr else x for x in (a, b))
    same_dtype("matmul", input=left._spec, other=right._spec)
    if any(x.is_sparse_csr and x.ndim > 2 for x in (a, b)):
        dense_only("a batched product")
    if a.is_sparse_csr and b.is_sparse_csr:
        return SparseTensor(spgemm(a._matrix, b._matrix))
    matrix, axis = (a._matrix, -min(b.ndim, 2)) if a.is_sparse_csr else (b._matrix.t(), -1)
    dense = (b if a.is_sparse_csr else a).movedim(axis, 0)
    result = spmm(matrix, dense.reshape(len(dense), math.prod(dense.shape[1:])))
    return result.view(len(result), *dense.shape[1:]).movedim(0, axis)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result = input @ weight.t()
    return result if bias is None else result + bias


def _conv2d(
    x: SparseTensor, weight: Tensor, bias: Tensor | None, axes: Sequence[Axis], groups: int
) -> Tensor:
    same_dtype("conv2d", input=x.values()._spec, weight=weight._spec)
    result = convolve(x._matrix, weight, axes, groups)
    return result if bias is None else result + bias.view(len(weight), 1, 1)


def _max_pool2d(x: SparseTensor, axes: Sequence[Axis], return_indices: bool) -> Tensor:
    if return_indices:
        dense_only(f"{users_call()} with return_indices")
    shape = (*x.shape[:2], *(axis.out for axis in axes))
    return SparseTensor(max_pool(x._matrix, shape[1], axes), shape)


SparseTensor._overrides = {
    "matmul": _matmul,
    "linear": _linear,
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
}
