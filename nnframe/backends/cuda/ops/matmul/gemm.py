"""GEMM: by GEMV for one row, by implicit GEMM if small and in TF32, else by cuBLASLt or naively.

cuBLASLt is column-major, so it computes the row-major `a @ b` as `b @ a`.
"""

from __future__ import annotations

import warnings
from math import gcd
from operator import itemgetter

from nnframe.backends.cuda.libs import cublaslt
from nnframe.backends.cuda.libs.cublaslt import MatrixLayout
from nnframe.backends.cuda.ops import epilogue
from nnframe.backends.cuda.ops.elementwise.map import copies
from nnframe.backends.cuda.ops.matmul import implicit_gemm
from nnframe.backends.cuda.ops.upcast import in_float32
from nnframe.backends.cuda.runtime import autotune
from nnframe.backends.cuda.runtime.launch import Planned, bind, instance, with_optional_words
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import blocks_for, ceil_div, workspace_offsets
from nnframe.core.dtypes import float32
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides, row_major
from nnframe.ops.compiler_ops import Epilogue
from nnframe.ops.linalg.matmul import MATMUL

MAX_IMPLICIT_GEMM_WORK = 1 << 27  # multiplications; cuBLASLt is faster past it
LEAST_TUNED = 1 << 31  # multiplications from which cuBLASLt's algorithms are timed
MAX_GEMV_DEPTH, MAX_GEMV_BYTES = 1 << 13, 1 << 24  # beyond either, latency no longer bounds it

# Each implementation plans a launch on (a, b, bias, addend, gate, y, workspace).


def _as_batch(spec: Spec, flip: bool = False) -> Spec:
    """Return the operand as (batch, rows, columns), with stride 0 along an axis of size 1."""

    def arranged(values: Ints, batch: int) -> Ints:
        batch, rows, columns = (batch, *values)[-3:]
        return (batch, columns, rows) if flip else (batch, rows, columns)

    strides = arranged(broadcast_strides(spec, spec.shape), 0)
    return spec.but(shape=arranged(spec.shape, 1), strides=strides, logical_strides=strides)


def _matrix(spec: Spec) -> MatrixLayout | None:
    """Describe the transposes of a batch to cuBLASLt, if its strides allow."""
    (_, rows, columns), (batch_stride, down, across) = spec.shape, spec.strides
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return MatrixLayout(columns, rows, max(down, columns), batch_stride, spec.aligned)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return MatrixLayout(rows, columns, max(across, rows), batch_stride, spec.aligned, True)
    return None


def _allows_tf32(call: Call) -> bool:
    return call.settings.tf32_matmul if call.attrs.tf32 is None else bool(call.attrs.tf32)


def _by_gemv(call: Call, fused: Epilogue, a: Spec, b: Spec, y: Spec) -> Planned | None:
    (_, depth, columns), (_, down, across), lanes = b.shape, b.strides, 16 // y.dtype.itemsize
    is_k_major = down == 1
    length, step, stride = (depth, down, across) if is_k_major else (columns, across, down)
    is_plain = a.aligned and b.aligned and a.strides[2] == step == 1 and y.dtype.compute is float32
    is_small = y.numel == columns and depth <= MAX_GEMV_DEPTH and b.nbytes <= MAX_GEMV_BYTES
    if not (is_small and is_plain) or gcd(length, stride) % lanes:
        return None
    function = instance("gemv.cu", "gemv", y.dtype, is_k_major)
    blocks = ceil_div(columns, THREADS // 32 if is_k_major else 2 * lanes)
    product = bind(function, blocks, 6, columns, depth, stride // lanes, fused.relu)
    return lambda *words: product(*words[:6]), 0


def _by_implicit_gemm(call: Call, fused: Epilogue, a: Spec, b: Spec, y: Spec) -> Planned | None:
    if not (_allows_tf32(call) and y.shape[0] == 1 and implicit_gemm.suits(a, b, y)):
        return None
    left, right = (
        implicit_gemm.matrix(x.shape[1], x.shape[2], x.strides[1:], x.aligned) for x in (a, b)
    )
    return implicit_gemm.plan(left, right.transposed(), fused.relu, MAX_IMPLICIT_GEMM_WORK)


def _by_cublaslt(call: Call, fused: Epilogue, a: Spec, b: Spec, y: Spec) -> Planned | None:
    left, right, result = _matrix(a), _matrix(b), _matrix(y)
    if left is None or right is None:
        return _after_copy(call, fused, a, b, y, 0 if left is None else 1)
    assert result is not None
    tf32, bias = _allows_tf32(call), len(call.inputs) == 3
    return cublaslt.plan(
        y.dtype,
        tf32,
        y.shape[0],
        right,
        left,
        result,
        cublaslt.EpilogueFlags(bias, fused.add, fused.relu),
        y.numel * a.shape[2] >= LEAST_TUNED and autotune.is_wanted(call.settings),
    )


def _after_copy(
    call: Call, fused: Epilogue, a: Spec, b: Spec, y: Spec, which: int
) -> Planned | None:
    """Plan the product after a dense copy of one operand into the workspace."""
    strided = (a, b)[which]
    dense = _as_batch(strided.new(strided.shape))
    planned = _by_cublaslt(call, fused, *((a, dense) if which else (dense, b)), y)
    if planned is None:
        return None
    (product, nbytes), copy = planned, copies([(strided, dense)])
    rest = workspace_offsets(dense.nbytes)[1]

    def launch(a: int, b: int, bias: int, addend: int, gate: int, y: int, workspace: int) -> None:
        copy((a, b)[which], workspace)
        operands = (a, workspace) if which else (workspace, b)
        product(*operands, bias, addend, gate, y, workspace + rest)

    return launch, rest + nbytes


def _in_float32(call: Call, fused: Epilogue, a: Spec, b: Spec, y: Spec) -> Planned | None:
    """Plan the product without an epilogue, by cuBLASLt on float32 copies."""
    biased = call.inputs[2:]

    def plan(wide: list[Spec]) -> Planned | None:
        a, b, y = (_as_batch(spec) for spec in (*wide[:2], wide[-1]))
        if not (planned := _by_cublaslt(call, fused, a, b, y)):
            return None
        present = True, True, bool(biased), False, False, True, True
        return with_optional_words(present, planned[0]), planned[1]

    if not (planned := in_float32((a, b, *biased, y), plan)):
        return None
    pick = itemgetter(0, 1, *[2] * len(biased), 5, 6)
    return lambda *words: planned[0](*pick(words)), planned[1]


def _by_naive_gemm(a: Spec, b: Spec, y: Spec) -> Planned:
    warnings.warn(
        f"cuBLASLt has no algorithm for the product of {a} and {b}, so a naive kernel runs it, "
        "which is many times slower.",
        RuntimeWarning,
        stacklevel=2,
    )
    right = (b.strides[0], b.strides[2], b.strides[1])
    function = instance("naive_gemm.cu", "naive_gemm", y.dtype)
    product = bind(function, blocks_for(y.numel), 4, *y.shape, a.shape[2], *a.strides, *right)
    return lambda a, b, bias, addend, gate, y, workspace: product(a, b, bias, y), 0


@epilogue.register(MATMUL, None, None, row_major)
def _matmul(call: Call, fused: Epilogue) -> Kernel | None:
    (a, b), y = map(_as_batch, call.inputs[:2], call.attrs), _as_batch(call.outputs[0])
    if planned := _by_gemv(call, fused, a, b, y):
        return epilogue.kernel("GEMV", call, fused, *planned)
    if planned := _by_implicit_gemm(call, fused, a, b, y):
        return epilogue.kernel("implicit GEMM matmul", call, fused, *planned)
    if not fused.gate and (planned := _by_cublaslt(call, fused, a, b, y)):
        return epilogue.kernel("cuBLASLt matmul", call, fused, *planned)
    if not epilogue.is_empty(fused):
        return None
    if planned := _in_float32(call, fused, a, b, y):
        return epilogue.kernel("cuBLASLt matmul in float32", call, fused, *planned)
    return epilogue.kernel("naive matmul", call, fused, *_by_naive_gemm(a, b, y))
