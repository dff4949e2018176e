"""Batching rules: how each kernel runs for all samples at once.

A rule gets the op's attributes and its operands, each with a first dim of samples, whose size is 1
if they share the operand. It returns results that reshape to that dim and the op's own shapes.
Elementwise ops need no rule, and a fused op without one runs as its definition.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from nnframe.core import settings
from nnframe.core.dispatch import apply, copy_in
from nnframe.core.op import Op
from nnframe.core.primitives import TRANSFER
from nnframe.core.runtime.plan import Plan
from nnframe.core.spec import Ints, row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import warn
from nnframe.ops.complex.fourier import FFT
from nnframe.ops.indexing.gather_scatter import GATHER, SCATTER, ScatterReduce, scatter_3d
from nnframe.ops.indexing.sort import ARGSORT
from nnframe.ops.linalg import lu, matrix_exp, solvers, unchecked
from nnframe.ops.linalg.matmul import MATMUL, Gemm, gemm
from nnframe.ops.linalg.spmm import SPMM
from nnframe.ops.nn import pool
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv
from nnframe.ops.nn.recurrence import RECUR, RECUR_GRAD, Pass
from nnframe.ops.nn.softmax import SOFTMAX_GRAD, SOFTMAX_VALUES, Softmax
from nnframe.ops.reduce.cumulative import CUMSUM
from nnframe.ops.reduce.linear_scan import LINEAR_SCAN, Direction
from nnframe.ops.reduce.reduction import REDUCE, Reduce
from nnframe.ops.shape.join import stack
from nnframe.ops.shape.pad import pad
from nnframe.ops.shape.views import as_shape

Rule = Callable[..., Any]  # gives a tensor, a list of them, or None to ask for a loop
RULES: dict[Op, Rule] = {}
SUMS: dict[Op, Rule] = {}  # these give the sum of the samples' results

MAX_PATCHES = 1 << 28  # elements that im2col may make for the samples' weight gradients
NARROW = 16  # columns, below which a batch of GEMMs with a shared left operand is transposed


def _rule(op: Op, table: dict[Op, Rule] = RULES) -> Callable[[Rule], Rule]:
    return lambda rule: table.setdefault(op, rule)


def batched(plan: Plan, *operands: Tensor) -> list[Tensor]:
    op, attrs = plan.call.op, plan.call.attrs
    results = RULES[op](attrs, *operands) if op in RULES else None
    results = [results] if isinstance(results, Tensor) else results
    if results is not None and len(results) == len(plan.outputs):
        return results
    _warn_of_loop(op)
    each = [apply(op, own, attrs) for own in zip(*map(Tensor.unbind, _spread(*operands)))]
    return [stack(parts) for parts in zip(*([y] if isinstance(y, Tensor) else y for y in each))]


@cache
def _warn_of_loop(op: Op) -> None:
    warn(f"vmap: {op.name} has no batching rule for these operands, so it runs sample by sample.")


def keeps_kernel(op: Op, attrs: Any, are_batched: Sequence[bool]) -> bool:
    """Tell whether a fused op has a rule for operands of which these are batched."""
    if op is RECUR:
        _, weight, _, bias, _ = attrs.grouped(are_batched)
        return not (weight or any(bias))
    return op in RULES


def _size(*operands: Tensor) -> int:
    return max(map(len, operands))


def _spread(*operands: Tensor) -> list[Tensor]:
    size = _size(*operands)
    return [x if len(x) == size else x.expand(size, *x.shape[1:]) for x in operands]


def _folded(x: Tensor, dim: int = 0) -> Tensor:
    """Merge the samples into one of their dims, as its outer part."""
    size, *shape = x.shape
    shape[dim] *= size
    return as_shape(x.movedim(0, dim) if dim else x, tuple(shape))


def _unfolded(y: Tensor, dim: int, size: int) -> Tensor:
    shape = (*y.shape[:dim], size, y.shape[dim] // size, *y.shape[dim + 1 :])
    return as_shape(y, shape).movedim(dim, 0)


def _along_first_dim(op: Op, attrs: Any, *operands: Tensor) -> Any:
    return apply(op, [*map(_folded, _spread(*operands))], attrs)


def _with_leading_dim(op: Op, attrs: Any, *operands: Tensor) -> Any:
    return apply(op, _spread(*operands), attrs)


for _op in ARGSORT, CUMSUM, pool.MAX_POOL, pool.MAX_POOL_GRAD, pool.SUM_POOL, pool.SUM_POOL_GRAD:
    RULES[_op] = partial(_along_first_dim, _op)
for _op in (
    *(solvers.SOLVE, solvers.INV, solvers.CHOLESKY, solvers.SLOGDET, solvers.EIGH, solvers.SVD_OP),
    *(solvers.QR_OP, lu.LU, lu.ROW_ORDER, unchecked.CHOLESKY_OR_NAN, unchecked.ZERO_PIVOTS),
    *(solvers.EIG, matrix_exp.MATRIX_EXP, FFT, TRANSFER),
):
    RULES[_op] = partial(_with_leading_dim, _op)


@_rule(REDUCE)
def _reduce(how: Reduce, x: Tensor) -> Any:
    if how.kind == "sum" and all(x.shape[dim + 1] == 1 for dim in how.dims):
        return copy_in(x, row_major, how.dtype)  # as for the bias of one row; a copy can be fused
    if not how.dims:
        return apply(REDUCE, [x.unsqueeze(1)], how._replace(dims=(1,)))
    return apply(REDUCE, [x], how._replace(dims=tuple(dim + 1 for dim in how.dims)))


@_rule(LINEAR_SCAN)
def _linear_scan(how: Direction, *operands: Tensor) -> Any:
    return _with_leading_dim(LINEAR_SCAN, how._replace(dim=how.dim + 1), *operands)


def _softmax(op: Op, how: Softmax, *operands: Tensor) -> Any:
    rows = [x if x.ndim > 1 else x.unsqueeze(1) for x in _spread(*operands)]
    return apply(op, rows, how._replace(dim=how.dim + 1))


RULES |= {op: partial(_softmax, op) for op in (SOFTMAX_VALUES, SOFTMAX_GRAD)}


def _unflipped(how: Gemm, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Gemm]:
    return a.mT if how.a else a, b.mT if how.b else b, Gemm(False, False, how.tf32)


@_rule(MATMUL)
def _matmul(how: Gemm, a: Tensor, b: Tensor, *bias: Tensor) -> Any:
    if bias and (_size(b, *bias) > 1 or a.ndim == 4):
        product = as_shape(_matmul(how, a, b), (_size(a, b), -1, bias[0].shape[1]))
        return product + bias[0].unsqueeze(1)
    if a.ndim == 4:
        return _along_first_dim(MATMUL, how, a, b)
    left, right, plain = _unflipped(how, a, b)
    if len(b) == 1:
        return gemm(_folded(left), b[0], how._replace(a=False), *[x[0] for x in bias])
    if len(a) == 1 and right.shape[2] < NARROW:
        return _unfolded(gemm(_folded(right.mT), left[0].mT, plain), 0, len(b)).mT
    return left * right if left.shape[2] == 1 else _with_leading_dim(MATMUL, how, a, b)


@_rule(MATMUL, SUMS)
def _matmul_sum(how: Gemm, a: Tensor, b: Tensor) -> Tensor:
    left, right, _ = _unflipped(how, a, b)
    return gemm(_folded(left.mT), _folded(right), Gemm(True, False, how.tf32))


@_rule(SPMM)
def _spmm(by_columns: bool, *operands: Tensor) -> Tensor | None:
    *matrix, x = operands
    if _size(*matrix) > 1:
        return None
    return _unfolded(apply(SPMM, [*(part[0] for part in matrix), _folded(x, 1)], False), 1, len(x))


def _grouped(conv: Conv, size: int) -> Conv:
    """Samples with weights of their own are the groups of one convolution."""
    return conv._replace(groups=conv.groups * size)


@_rule(CONV)
def _conv(conv: Conv, x: Tensor, w: Tensor, *bias: Tensor) -> Any:
    if _size(w, *bias) == 1:
        return apply(CONV, [_folded(x), w[0], *(b[0] for b in bias)], conv)
    filters = _spread(w, *bias)
    if len(x) == 1 and conv.groups == 1:
        return _unfolded(apply(CONV, [x[0], *map(_folded, filters)], conv), 1, len(filters[0]))
    x, *filters = _spread(x, *filters)
    y = apply(CONV, [_folded(x, 1), *map(_folded, filters)], _grouped(conv, len(x)))
    return _unfolded(y, 1, len(x))


@_rule(CONV_INPUT_GRAD)
def _conv_input_grad(attrs: tuple[Conv, Ints], g: Tensor, w: Tensor) -> Any:
    (conv, (n, c, *image)), size = attrs, _size(g, w)
    if len(w) == 1:
        return apply(CONV_INPUT_GRAD, [_folded(g), w[0]], (conv, (size * n, *attrs[1][1:])))
    g, w = _spread(g, w)
    wide = _grouped(conv, size), (n, size * c, *image)
    return _unfolded(apply(CONV_INPUT_GRAD, [_folded(g, 1), _folded(w)], wide), 1, size)


def _has_few_patches(g: Tensor, w: Tensor) -> bool:
    return g.numel() // g.shape[2] * math.prod(w.shape[2:]) <= MAX_PATCHES


def _patches(conv: Conv, x: Tensor, kernel: Sequence[int]) -> Tensor:
    """Return im2col as a view, of (samples, images, height, width, *kernel, channels)."""
    (top, left), x = conv.padding, x.movedim(2, -1)
    x = pad(x, (0, 0, left, left, top, top)) if top or left else x
    for axis, (n, stride, gap) in enumerate(zip(kernel, conv.stride, conv.dilation), 2):
        x = x.unfold(axis, (n - 1) * gap + 1, stride)[..., ::gap]
    return x.movedim(4, -1)


@_rule(CONV_WEIGHT_GRAD)
def _conv_weight_grad(conv: Conv, *operands: Tensor) -> Any:
    """One batched GEMM on the patches, or else a convolution with the samples as its groups."""
    g, x, w = _spread(*operands)
    if conv.groups > 1 or not _has_few_patches(g, w):
        wide = [_folded(g, 1), _folded(x, 1), _folded(w)]
        return apply(CONV_WEIGHT_GRAD, wide, _grouped(conv, len(g)))
    size, filters, channels, *kernel = w.shape
    rows = as_shape(g.movedim(2, -1), (size, -1, filters))
    patches = as_shape(_patches(conv, x, kernel), (size, rows.shape[1], -1))
    result = gemm(rows, patches, Gemm(True, False, settings.current.tf32_layers))
    return as_shape(result, (size, filters, *kernel, channels)).movedim(-1, 2)


@_rule(CONV_WEIGHT_GRAD, SUMS)
def _conv_weight_grad_sum(conv: Conv, g: Tensor, x: Tensor, w: Tensor) -> Any:
    return apply(CONV_WEIGHT_GRAD, [_folded(g), _folded(x), w[0]], conv)


@_rule(GATHER)
def _gather(options: Any, x: Tensor, index: Tensor) -> Any:
    if len(x) == 1:
        return _unfolded(apply(GATHER, [x[0], _folded(index, 1)], options), 1, len(index))
    return _along_first_dim(GATHER, options, x, index)


def scatter_into(options: Any, target: Tensor, index: Tensor, source: Tensor) -> None:
    if not len(target):
        return
    rows, *operands = map(_folded, _spread(target, index, source))
    scatter_3d(rows, operands[0], operands[1], options)
    if rows._storage is not target._storage:
        target.copy_(as_shape(rows, target.shape))


@_rule(SCATTER)
def _scatter(options: Any, *operands: Tensor) -> Tensor:
    target, index, source = _spread(*operands)
    scatter_into(options, result := copy_in(target, row_major), index, source)
    return result


@_rule(SCATTER, SUMS)
def _scatter_sum(options: Any, target: Tensor, index: Tensor, source: Tensor) -> Tensor:
    index, source = _spread(index, source)
    return scatter_3d(target[0] * len(index), _folded(index, 1), _folded(source, 1), options)


def has_sum(op: Op, attrs: Any, first: Tensor, second: Tensor, *others: Tensor) -> bool:
    if op is SCATTER:
        return len(first) == 1 and attrs.reduce is ScatterReduce.ADD
    return min(len(first), len(second)) > 1 and (op is not MATMUL or first.ndim + len(others) == 3)


def _as_states(rows: int, states: Sequence[Tensor]) -> list[Tensor]:
    return [as_shape(state, (1, rows, state.shape[-1])) for state in states]


@_rule(RECUR)
def _recur(how: Pass, *operands: Tensor) -> list[Tensor]:
    """The samples join the batch, and so share the kernel's weights."""
    projected, _, states, _, lengths = how.grouped(_spread(*operands))
    _, weight, _, bias, _ = how.grouped(operands)
    size, x = len(projected), _folded(projected, 1)
    firsts, shared = _as_states(x.shape[1], states), [b[0] for b in bias]
    results = apply(RECUR, [x, weight[0], *firsts, *shared, *map(_folded, lengths)], how)
    return [_unfolded(y, 1, size) for y in results]


@_rule(RECUR_GRAD)
def _recur_grad(how: Pass, *operands: Tensor) -> list[Tensor]:
    slopes, _, gy, *rest = _spread(*operands)
    size, g, count = len(gy), _folded(gy, 1), how.cell.states
    incoming = g, *_as_states(g.shape[1], rest[:count]), *map(_folded, rest[count:])
    results = apply(RECUR_GRAD, [_folded(slopes, 1), operands[1][0], *incoming], how)
    return [_unfolded(y, 1, size) for y in results]
