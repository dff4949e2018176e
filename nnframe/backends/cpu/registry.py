"""Maps each op to a C++ kernel's descriptor. A describer returns None to fall back to NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from nnframe.backends.cpu.conv import describe_conv
from nnframe.backends.cpu.descriptor import Descriptor, counted, floating
from nnframe.backends.cpu.elementwise import describe_map, describe_map_reduce
from nnframe.core import dtypes
from nnframe.core.op import MAP, Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import (
    Order,
    Spec,
    broadcast_strides,
    channels_last,
    coalesce,
    dense_strides,
    row_major,
    same_strides,
)
from nnframe.errors import bad_index
from nnframe.ops.assertion import ASSERT
from nnframe.ops.compiler_ops import (
    CLAMPED_NORM,
    EPILOGUE,
    MAP_REDUCE,
    PACKED_MATMUL,
    Epilogue,
)
from nnframe.ops.creation import IOTA
from nnframe.ops.indexing.gather_scatter import GATHER, SCATTER, ScatterReduce, collapse_around
from nnframe.ops.indexing.sort import ARGSORT, TOPK
from nnframe.ops.linalg.matmul import MATMUL
from nnframe.ops.linalg.spmm import SPMM
from nnframe.ops.nn.attention import ATTENTION, ATTENTION_GRAD
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD
from nnframe.ops.nn.cross_entropy import CROSS_ENTROPY, CROSS_ENTROPY_GRAD
from nnframe.ops.nn.ctc import CTC, CTC_GRAD, NEVER
from nnframe.ops.nn.group_norm import GROUP_NORM, GROUP_NORM_GRAD
from nnframe.ops.nn.layer_norm import LAYER_NORM, LAYER_NORM_GRAD
from nnframe.ops.nn.pool import MAX_POOL, MAX_POOL_GRAD, SUM_POOL, SUM_POOL_GRAD
from nnframe.ops.nn.recurrence import RECUR, RECUR_GRAD
from nnframe.ops.nn.softmax import SOFTMAX_GRAD, SOFTMAX_VALUES
from nnframe.ops.random import NEXT_NORMAL, NEXT_UNIFORM, UNIFORM
from nnframe.ops.reduce.cumulative import CUMSUM
from nnframe.ops.reduce.linear_scan import LINEAR_SCAN
from nnframe.ops.reduce.reduction import REDUCE

Describe = Callable[..., Descriptor | None]

DESCRIBERS: dict[Op, Describe] = {}
LAYOUTS: dict[Op, tuple[Order | None, ...]] = {}
MIN_QUERIES = 4  # attention's vectors run along them
UNBOUNDED = math.nan, math.nan  # the bounds of a norm without a clamp
WIDE_ONLY = {MATMUL, CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, RECUR, MAX_POOL, SUM_POOL, BATCH_NORM}


def _describes(op: Op, *layouts: Order | None) -> Callable[[Describe], Describe]:
    def add(describe: Describe) -> Describe:
        DESCRIBERS[op], LAYOUTS[op] = describe, layouts
        return describe

    return add


def describe(call: Call) -> Descriptor | None:
    """Describe a call, ending with the epilogue's flags, which kernels without one ignore."""
    epilogue = call.attrs if call.op is EPILOGUE else Epilogue(call.op, call.attrs)
    desc = DESCRIBERS[epilogue.op](epilogue.inner(call))
    return desc and desc._replace(fields=(desc.fields, epilogue.add, epilogue.relu, epilogue.gate))


def _strides(spec: Spec) -> list[int]:
    """Return the strides, with 0 for each axis of size 1."""
    return [stride if n > 1 else 0 for n, stride in zip(spec.shape, spec.strides)]


_describes(MAP)(describe_map)
_describes(MAP_REDUCE)(describe_map_reduce)
_describes(CONV, channels_last, None, row_major)(describe_conv)
_describes(CONV_INPUT_GRAD, channels_last, None)(describe_conv)
_describes(CONV_WEIGHT_GRAD, channels_last, channels_last, None)(describe_conv)


@_describes(IOTA)
@_describes(UNIFORM, row_major)
@_describes(NEXT_UNIFORM, row_major)
@_describes(NEXT_NORMAL, row_major)
def _generate(call: Call) -> Descriptor:
    return Descriptor(call.op.name, [call.outputs[0].numel])


@_describes(ASSERT, row_major)
def _assert(call: Call) -> Descriptor:
    return Descriptor("assert", [call.inputs[0].numel], call.attrs.error)


def _lanes(kind: str, source: dtypes.DType, result: dtypes.DType) -> dtypes.DType:
    """Return the narrowest type that reduce.cpp has, and that holds a block's result."""
    if source.is_floating_point or result.is_floating_point or kind == "prod":
        return result.compute
    if kind != "sum" and source in (dtypes.bool_, dtypes.uint8):
        return dtypes.uint8
    return dtypes.int32 if source.itemsize <= (2 if kind == "sum" else 4) else dtypes.int64


@_describes(REDUCE)
def _reduce(call: Call) -> Descriptor:
    (x,), (y,), (kind, dims, *_) = call.inputs, call.outputs, call.attrs
    reduced = tuple(n if axis in dims else 1 for axis, n in enumerate(x.shape))
    kept = tuple(1 if axis in dims else n for axis, n in enumerate(x.shape))
    fields: list[Any] = []
    for shape, *strides in ((reduced, x.strides), (kept, x.strides, dense_strides(kept))):
        (*outer, size), (input_strides, *output_strides) = coalesce(shape, *strides)
        fields += counted(outer), input_strides[:-1], size, input_strides[-1], output_strides
    if not kind.startswith("arg"):
        kind = "min" if kind == "prod" and x.dtype is dtypes.bool_ else kind
        return Descriptor(kind, (_lanes(kind, x.dtype, y.dtype), x.dtype, y.dtype, fields))
    contiguous_outputs = input_strides[-1] == 1 and math.prod(reduced) < 1 << 31
    across = floating(kind, x, fields) if contiguous_outputs else None
    return across or Descriptor(f"row_{kind}", (x.dtype.compute, x.dtype, fields))


@_describes(ARGSORT)
@_describes(TOPK)
def _argsort(call: Call) -> Descriptor:
    (x,) = call.inputs
    wanted = call.attrs if call.op is TOPK else (x.shape[1], call.attrs)
    return Descriptor("argsort", (x.dtype, x.shape, x.strides, wanted))


@_describes(CUMSUM, row_major)
def _cumsum(call: Call) -> Descriptor:
    (x,) = call.inputs
    return floating("cumsum", x, x.shape, call.attrs) or Descriptor(
        "cumsum_integers", (x.shape, call.attrs)
    )


@_describes(LINEAR_SCAN, row_major)
def _linear_scan(call: Call) -> Descriptor:
    a, (dim, reverse) = call.inputs[0], call.attrs
    fields = a.dtype.to_real().itemsize, collapse_around(a.shape, dim), reverse
    return Descriptor("complex_" * a.dtype.is_complex + call.op.name, fields)


def gemm_fields(call: Call) -> tuple[Any, ...]:
    a, b, *bias = call.inputs
    batch, rows, columns = (1, *call.outputs[0].shape)[-3:]
    strides = []
    for spec, flip in zip((a, b), call.attrs):
        outer, down, across = (0, *spec.strides)[-3:]
        strides.append((outer, across, down) if flip else (outer, down, across))
    depth = a.shape[-2 if call.attrs.a else -1]
    return batch, rows, columns, depth, strides, bool(bias)


@_describes(MATMUL, None, None, row_major)
def _matmul(call: Call) -> Descriptor | None:
    return floating("matmul", call.inputs[0], gemm_fields(call))


@_describes(PACKED_MATMUL, None, row_major)
def _packed_matmul(call: Call) -> Descriptor | None:
    a, panels, *bias = call.inputs
    sizes = call.outputs[0].shape, panels.shape[1:]
    return floating(call.op.name, a, sizes, a.strides, bool(bias))


@_describes(SPMM, row_major, row_major, row_major, None)
def _spmm(call: Call) -> Descriptor | None:
    starts, _, values, dense = call.inputs
    down, across = (stride if n > 1 else 1 for n, stride in zip(dense.shape, dense.strides))
    sizes = starts.numel - 1, values.numel, dense.shape
    return floating("spmm", dense, sizes, down, across, call.attrs)


@_describes(MAX_POOL, channels_last)
@_describes(MAX_POOL_GRAD, channels_last)
@_describes(SUM_POOL, channels_last)
@_describes(SUM_POOL_GRAD, channels_last)
def _pool(call: Call) -> Descriptor | None:
    window, scale = call.attrs if call.op in (SUM_POOL, SUM_POOL_GRAD) else (call.attrs, 1)
    x = call.inputs[0]
    return floating(call.op.name, x, x.shape[:2], window, float(scale))


@_describes(GATHER)
@_describes(SCATTER)
def _lookup(call: Call) -> Descriptor | None:
    table, index, values = (*call.inputs, *call.outputs)[:3]
    lookup, size, dtype = call.attrs, table.shape[1], table.dtype
    kernel = call.op.name
    if call.op is SCATTER and lookup.reduce:
        if dtype in (dtypes.float32, dtypes.float64):
            kernel = f"scatter_{lookup.reduce.name.lower()}_floats"
        elif lookup.reduce is ScatterReduce.ADD and dtype.kind is dtypes.Kind.INT:
            kernel = "scatter_add_integers"
        elif lookup.reduce is ScatterReduce.ADD and dtype in dtypes.HALVES:
            kernel = f"scatter_add_{dtype.name}"
        else:
            return None
    strides = [_strides(spec) for spec in (table, index, values)]
    fields = (dtype.itemsize, index.shape, size, lookup.wrap, strides)
    return Descriptor(kernel, fields, partial(bad_index, lookup.name, size=size))


@_describes(BATCH_NORM, channels_last)
@_describes(BATCH_NORM_GRAD, channels_last)
def _batch_norm(call: Call, bounds: tuple[float, float] = UNBOUNDED) -> Descriptor | None:
    x = call.inputs[0]
    return floating(call.op.name, x, x.numel // x.shape[1], x.shape[1], float(call.attrs), bounds)


@_describes(GROUP_NORM, channels_last)
@_describes(GROUP_NORM_GRAD, channels_last)
def _group_norm(call: Call, bounds: tuple[float, float] = UNBOUNDED) -> Descriptor | None:
    x, (groups, eps) = call.inputs[0], call.attrs
    images, channels, *sizes = x.shape
    fields = math.prod(sizes), channels, float(eps), images, channels // groups
    return floating(call.op.name, x, fields, bounds) if sizes else None


@_describes(CLAMPED_NORM)
def _clamped_norm(call: Call) -> Descriptor | None:
    how = call.attrs
    return DESCRIBERS[how.op](replace(call, op=how.op, attrs=how.attrs), how.bounds)


@_describes(ATTENTION)
@_describes(ATTENTION_GRAD)
def _attention(call: Call) -> Descriptor | None:
    (q, k, v, *_), how = call.inputs, call.attrs
    *batch, queries, depth = q.shape
    if queries < MIN_QUERIES:
        return None
    drops = how.dropout > 0
    flags = how.causal, len(call.inputs) > 3 + drops + (call.op is ATTENTION_GRAD), drops
    strides = [broadcast_strides(x, (*batch, 1, 1)) for x in call.inputs]
    sizes = counted(batch), queries, k.shape[-2], depth, v.shape[-1]
    dropout = how.rescale, how.threshold
    return floating(call.op.name, q, sizes, float(how.scale), flags, dropout, counted(strides))


@_describes(LAYER_NORM, row_major)
@_describes(LAYER_NORM_GRAD, row_major)
def _layer_norm(call: Call) -> Descriptor | None:
    (x, *parameters), how = call.inputs[call.op is LAYER_NORM_GRAD :], call.attrs
    width, flags = math.prod(x.shape[-how.dims :]), (len(parameters) > 0, len(parameters) > 1)
    return floating(call.op.name, x, x.numel // width, width, float(how.eps), how.centers, flags)


@_describes(SOFTMAX_VALUES)
@_describes(SOFTMAX_GRAD)
def _softmax(call: Call) -> Descriptor | None:
    """Describe a softmax along the contiguous axis, if all operands have the result's strides."""
    (y,), (dim, log) = call.outputs, call.attrs
    alike = all(same_strides(y.shape, x.strides, y.strides) for x in call.inputs)
    if not (alike and y.ndim and y.strides[dim] == 1):
        return None
    return floating(call.op.name, y, y.numel // y.shape[dim], y.shape[dim], log)


@_describes(CROSS_ENTROPY, row_major)
@_describes(CROSS_ENTROPY_GRAD, row_major)
def _cross_entropy(call: Call) -> Descriptor | None:
    logits, (ignore_index, reduction) = call.inputs[call.op is CROSS_ENTROPY_GRAD], call.attrs
    mode = ("none", "sum", "mean").index(reduction)
    desc = floating(call.op.name, logits, logits.shape, ignore_index, mode)
    error = partial(bad_index, "cross_entropy", size=logits.shape[1])
    return desc and desc._replace(index_error=error)


@_describes(CTC, row_major)
@_describes(CTC_GRAD, row_major)
def _ctc(call: Call) -> Descriptor | None:
    scores = call.inputs[0] if call.op is CTC else call.outputs[0]
    return floating(call.op.name, scores, scores.shape, NEVER)


@_describes(RECUR, row_major)
@_describes(RECUR_GRAD, row_major)
def _recur(call: Call) -> Descriptor | None:
    (sequence, weight, *_), how = call.inputs, call.attrs
    sizes, flags = (*sequence.shape[:2], weight.shape[1]), (how.reverse, how.ragged, how.training)
    return floating(call.op.name, weight, how.cell.name, sizes, flags)
