"""What products, `transpose`, `conv2d` and `max_pool2d` do with a sparse tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nnframe.core.autocast import lowered
from nnframe.core.tensor import Tensor
from nnframe.errors import users_call
from nnframe.ops.checks import same_dtype
from nnframe.ops.nn.pool import Axis
from nnframe.sparse.base import dense_only
from nnframe.sparse.conv import convolve, max_pool
from nnframe.sparse.coo import SparseCOOTensor, from_csr, segment_sum
from nnframe.sparse.matmul import spgemm, spmm
from nnframe.sparse.pattern import is_pending
from nnframe.sparse.tensor import SparseTensor


def _matmul(a: Any, b: Any) -> Tensor:
    a, b = (x._with(lowered(x.values())) if x._is_wrapper else x for x in (a, b))
    left, right = (x.values() if x._is_wrapper else x for x in (a, b))
    same_dtype("matmul", input=left._spec, other=right._spec)
    for x in (a, b):
        if x._is_wrapper and (x.sparse_dim(), x.dense_dim()) != (2, 0):
            dense_only(f"a product with {x.sparse_dim()} sparse and {x.dense_dim()} dense dims")
    if a._is_wrapper and b._is_wrapper:
        product = SparseTensor(spgemm(a.to_sparse_csr()._matrix, b.to_sparse_csr()._matrix))
        return from_csr(product) if a.is_sparse else product
    matrix, dense, axis = (a, b, -min(b.ndim, 2)) if a._is_wrapper else (b.t(), a, -1)
    dense = dense.movedim(axis, 0)
    result = _times(matrix, dense.reshape(len(dense), math.prod(dense.shape[1:])))
    return result.view(len(result), *dense.shape[1:]).movedim(0, axis)


def _times(matrix: Any, dense: Tensor) -> Tensor:
    """Multiply by SpMM, or by gather and scatter where the sort for CSR would serve one step only.

    That is so for indices that a compiled function makes, and for raw scores such as attention's.
    """
    if matrix.is_sparse:
        is_scores = matrix.requires_grad and not matrix.is_coalesced()
        if is_scores or is_pending(matrix._places.keys):
            (rows, columns), wide = matrix._places.indices, dense.dtype.compute
            terms = matrix.values().to(wide)[:, None] * dense.to(wide).index_select(0, columns)
            return segment_sum(terms, rows, len(matrix)).to(dense.dtype)
    return spmm(matrix.to_sparse_csr()._matrix, dense)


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


SparseCOOTensor._overrides = {
    "matmul": _matmul,
    "linear": _linear,
    "transpose": lambda x, *dims: x.transpose(*dims),
}
SparseTensor._overrides = {
    **SparseCOOTensor._overrides,
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
}
