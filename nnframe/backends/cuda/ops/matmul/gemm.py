"""Matrix products. Row-major `a @ b` is column-major `b @ a`, which is how cuBLASLt gets it."""

from __future__ import annotations

import warnings
from operator import itemgetter

from nnframe.backends.cuda.libs import cublaslt
from nnframe.backends.cuda.libs.cublaslt import Matrix
from nnframe.backends.cuda.ops import epilogue
from nnframe.backends.cuda.ops.elementwise.map import copies
from nnframe.backends.cuda.ops.matmul import implicit_gemm
from nnframe.backends.cuda.ops.upcast import Planned, in_float32
from nnframe.backends.cuda.runtime.launch import bind, blocks_for, filled, instance, lay_out
from nnframe.core.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, broadcast_strides, row_major
from nnframe.ops.compiler_ops import Epilogue
from nnframe.ops.linalg.matmul import MATMUL

TILED_WORK = 1 << 27  # multiplications; cuBLASLt is faster past it

# Each way to run a product plans a launch on (a, b, bias, addend, gate, y, workspace).


def _as_batch(spec: Spec, flip: bool = False) -> Spec:
    """The operand as (batch, rows, columns), with stride 0 along an axis of size 1."""

    def arranged(values: Ints, batch: int) -> Ints:
        batch, rows, columns = (batch, *values)[-3:]
        return (batch, columns, rows) if flip else (batch, rows, columns)

    strides = arranged(broadcast_strides(spec, spec.shape), 0)
    return spec.but(shape=arranged(spec.shape, 1), strides=strides, logical_strides=strides)


def _matrix(spec: Spec) -> Matrix | None:
    """The transpose of a batch, in cuBLASLt's terms, if its strides allow."""
    (_, rows, columns), (batch_stride, down, across) = spec.shape, spec.strides
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return Matrix(columns, rows, max(down, columns), batch_stride, spec.aligned)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return Matrix(rows, columns, max(across, rows), batch_stride, spec.aligned, True)
    return None


def _allows_tf32(call: Call) -> bool:
    return call.settings.tf32_matmul if call.attrs.tf32 is None else bool(call.attrs.tf32)


def _by_tiles(call: Call, then: Epilogue, a: Spec, b: Spec, y: Spec) -> Planned | None:
    if not (_allows_tf32(call) and y.shape[0] == 1 and implicit_gemm.suits(a, b, y)):
        return None
    left, right = (
        implicit_gemm.matrix(x.shape[1], x.shape[2], x.strides[1:], x.aligned) for x in (a, b)
    )
    return implicit_gemm.plan(left, right.transposed(), then.relu, TILED_WORK)


def _by_library(call: Call, then: Epilogue, a: Spec, b: Spec, y: Spec) -> Planned | None:
    left, right, result = _matrix(a), _matrix(b), _matrix(y)
    if left is None or right is None:
        return _after_copy(call, then, a, b, y, 0 if left is None else 1)
    assert result is not None
    tf32, bias = _allows_tf32(call), len(call.inputs) == 3
    return cublaslt.plan(
        y.dtype, tf32, y.shape[0], right, left, result, cublaslt.Extras(bias, then.add, then.relu)
    )


def _after_copy(
    call: Call, then: Epilogue, a: Spec, b: Spec, y: Spec, which: int
) -> Planned | None:
    """The product with one operand made dense, in the workspace."""
    strided = (a, b)[which]
    dense = _as_batch(strided.new(strided.shape))
    planned = _by_library(call, then, *((a, dense) if which else (dense, b)), y)
    if planned is None:
        return None
    (product, nbytes), copy = planned, copies([(strided, dense)])
    rest = lay_out(dense.nbytes)[1]

    def launch(a: int, b: int, bias: int, addend: int, gate: int, y: int, workspace: int) -> None:
        copy((a, b)[which], workspace)
        operands = (a, workspace) if which else (workspace, b)
        product(*operands, bias, addend, gate, y, workspace + rest)

    return launch, rest + nbytes


def _in_float32(call: Call, then: Epilogue, a: Spec, b: Spec, y: Spec) -> Planned | None:
    """The product without an epilogue, by cuBLASLt on float32 copies."""
    biased = call.inputs[2:]

    def plan(wide: list[Spec]) -> Planned | None:
        a, b, y = (_as_batch(spec) for spec in (*wide[:2], wide[-1]))
        if not (planned := _by_library(call, then, a, b, y)):
            return None
        present = True, True, bool(biased), False, False, True, True
        return filled(present, planned[0]), planned[1]

    if not (planned := in_float32((a, b, *biased, y), plan)):
        return None
    pick = itemgetter(0, 1, *[2] * len(biased), 5, 6)
    return lambda *words: planned[0](*pick(words)), planned[1]


def _by_definition(a: Spec, b: Spec, y: Spec) -> Planned:
    warnings.warn(
        f"cuBLASLt has no algorithm for the product of {a} and {b}, so a plain kernel runs it, "
        "which is many times slower.",
        RuntimeWarning,
        stacklevel=2,
    )
    right = (b.strides[0], b.strides[2], b.strides[1])
    function = instance("naive_gemm.cu", "product", y.dtype)
    product = bind(function, blocks_for(y.numel), 4, *y.shape, a.shape[2], *a.strides, *right)
    return lambda a, b, bias, addend, gate, y, workspace: product(a, b, bias, y), 0


@epilogue.register(MATMUL, None, None, row_major)
def _matmul(call: Call, then: Epilogue) -> Kernel | None:
    (a, b), y = map(_as_batch, call.inputs[:2], call.attrs), _as_batch(call.outputs[0])
    if planned := _by_tiles(call, then, a, b, y):
        return epilogue.kernel("tiled product", call, then, *planned)
    if not then.gate and (planned := _by_library(call, then, a, b, y)):
        return epilogue.kernel("cuBLASLt product", call, then, *planned)
    if not epilogue.is_empty(then):
        return None
    if planned := _in_float32(call, then, a, b, y):
        return epilogue.kernel("cuBLASLt product in float32", call, then, *planned)
    return epilogue.kernel("plain product", call, then, *_by_definition(a, b, y))
