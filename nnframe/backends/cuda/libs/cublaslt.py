"""The part of cuBLASLt that we call. Its matrices are column-major."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from ctypes import byref
from functools import cache
from typing import Any, NamedTuple

from cupy.cuda import alloc

from nnframe.backends.cuda.libs.data_types import DATA_TYPES
from nnframe.backends.cuda.runtime import autotune, library
from nnframe.backends.cuda.runtime.device import api, current_device, get_current_stream
from nnframe.backends.cuda.runtime.launch import Planned
from nnframe.backends.cuda.runtime.library import LibraryError, Resource
from nnframe.backends.cuda.runtime.recording import issue
from nnframe.backends.cuda.runtime.steps import STREAM, c_step
from nnframe.core import dtypes
from nnframe.core.dtypes import DType

TIMED = 8  # algorithms, where a product is tuned
MAX_WORKSPACE = 32 << 20  # bytes; what NVIDIA recommends for its recent GPUs

# From cublas_api.h and cublasLt.h.
CUBLAS_COMPUTE_32F = 68
CUBLAS_COMPUTE_64F = 70
CUBLAS_COMPUTE_32F_FAST_TF32 = 77
CUBLAS_STATUS_INVALID_VALUE = 7
CUBLAS_STATUS_NOT_SUPPORTED = 15
CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5
CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6
CUBLASLT_MATMUL_DESC_TRANSA = 3
CUBLASLT_MATMUL_DESC_TRANSB = 4
CUBLASLT_MATMUL_DESC_EPILOGUE = 7
CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8
CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1
CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3
CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5  # those of B, C and D follow
CUBLASLT_EPILOGUE_RELU = 2
CUBLASLT_EPILOGUE_BIAS = 4
CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2

_library = library.find("cublasLt", "cuBLAS")
library.require_driver("cuBLAS", "nvidia-cublas", _library.cublasLtGetCudartVersion())
_library.cublasLtGetStatusString.restype = ctypes.c_char_p
_declare = library.declarer(_library, lambda s: _library.cublasLtGetStatusString(s).decode())
_heuristic = _declare("cublasLtMatmulAlgoGetHeuristic", "pp pppp p ipp")
_matmul = _declare("cublasLtMatmul", "pp p pp pp p pp pp p pl p")
_set_attribute = _declare("cublasLtMatmulDescSetAttribute", "pipl")


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algo", ctypes.c_uint64 * 8),
        ("workspace", ctypes.c_size_t),
        ("rest", ctypes.c_int * 6),
    )


class _Descriptor(Resource):
    def __init__(self, kind: str, signature: str = "", *arguments: int) -> None:
        create = _declare(f"cublasLt{kind}Create", "p" + signature)
        super().__init__(
            lambda out: create(out, *arguments), _declare(f"cublasLt{kind}Destroy", "p")
        )
        self._set = _declare(f"cublasLt{kind}SetAttribute", "pipl")

    def set(self, attribute: int, letter: str, value: int) -> None:
        data = struct.pack(letter, value)
        self._set(self, attribute, data, len(data))


@cache
def _handle(index: int) -> Resource:
    return Resource(_declare("cublasLtCreate", "p"), _declare("cublasLtDestroy", "p"))


class MatrixLayout(NamedTuple):
    """An operand's layout in memory. `transposed` says whether the product uses its transpose."""

    rows: int
    columns: int
    leading: int
    batch_stride: int
    aligned: bool
    transposed: bool = False

    def describe(self, dtype: DType, batch: int) -> _Descriptor:
        layout = _Descriptor("MatrixLayout", "illl", DATA_TYPES[dtype], *self[:3])
        if batch > 1:
            layout.set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, "i", batch)
            layout.set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "q", self.batch_stride)
        return layout

    def nbytes(self, dtype: DType, batch: int) -> int:
        return (self.batch_stride * (batch - 1) + self.leading * self.columns) * dtype.itemsize

    def alignment(self, dtype: DType) -> int:
        """Return the alignment of every column, in bytes."""
        lanes = 16 // dtype.itemsize if self.aligned else 1
        return math.gcd(lanes, self.leading, self.batch_stride) * dtype.itemsize


class EpilogueFlags(NamedTuple):
    bias: bool
    add: bool
    relu: bool


def _operation(
    dtype: DType, tf32: bool, a: MatrixLayout, b: MatrixLayout, flags: EpilogueFlags
) -> _Descriptor:
    compute = CUBLAS_COMPUTE_64F if dtype is dtypes.float64 else CUBLAS_COMPUTE_32F
    if tf32 and dtype is dtypes.float32:
        compute = CUBLAS_COMPUTE_32F_FAST_TF32
    operation = _Descriptor("MatmulDesc", "ii", compute, DATA_TYPES[dtype.compute])
    operation.set(CUBLASLT_MATMUL_DESC_TRANSA, "i", a.transposed)
    operation.set(CUBLASLT_MATMUL_DESC_TRANSB, "i", b.transposed)
    if epilogue := flags.bias * CUBLASLT_EPILOGUE_BIAS | flags.relu * CUBLASLT_EPILOGUE_RELU:
        operation.set(CUBLASLT_MATMUL_DESC_EPILOGUE, "i", epilogue)
    if flags.bias:
        operation.set(
            CUBLASLT_MATMUL_DESC_BIAS_POINTER, "Q", 16
        )  # the heuristic looks at its alignment
    return operation


def _preference(dtype: DType, *matrices: MatrixLayout) -> _Descriptor:
    preference = _Descriptor("MatmulPreference")
    preference.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, "Q", MAX_WORKSPACE)
    preference.set(
        CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, "I", CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
    )
    for attribute, matrix in enumerate(matrices, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES):
        preference.set(attribute, "I", matrix.alignment(dtype))
    return preference


class Gemm:
    """Computes `y = a @ b`, with one of the algorithms that cuBLASLt's heuristic ranks first."""

    def __init__(
        self,
        dtype: DType,
        tf32: bool,
        batch: int,
        a: MatrixLayout,
        b: MatrixLayout,
        y: MatrixLayout,
        flags: EpilogueFlags,
        rank: int = 0,
    ) -> None:
        self._handle, self._flags = _handle(current_device()), flags
        self._operation = _operation(dtype, tf32, a, b, flags)
        self._layouts = [matrix.describe(dtype, batch) for matrix in (a, b, y, y)]
        choices, found = (_Heuristic * (rank + 1))(), ctypes.c_int()
        problem = (self._operation, *self._layouts, _preference(dtype, a, b, y, y))
        _heuristic(self._handle, *problem, rank + 1, byref(choices), byref(found))
        if not found.value:
            raise LibraryError(
                "cuBLASLt has no algorithm for this product.", CUBLAS_STATUS_NOT_SUPPORTED
            )
        self._choice = choices[found.value - 1]
        self.workspace: int = self._choice.workspace

        letter = "d" if dtype is dtypes.float64 else "f4x"
        self._scales = struct.pack(letter, 1), struct.pack(letter, flags.add)
        parts = (self._handle, self._operation, *self._layouts[:3])
        self._addresses = [*(part.address for part in parts), ctypes.addressof(self._choice)]
        self._lock = threading.Lock()

    def launch(
        self, b: int, a: int, bias: int, addend: int, gate: int, y: int, workspace: int
    ) -> None:
        """Launch on operands in the order of the row-major product. An absent one is 0."""
        handle, operation, of_a, of_b, of_y, algorithm = self._addresses
        one, beta = self._scales
        factors, result = (a, of_a, b, of_b), (addend or y, of_y, y, of_y)
        rest = algorithm, workspace, self.workspace, STREAM
        product = c_step(_matmul, handle, operation, [one], *factors, [beta], *result, *rest)
        if not bias:
            return issue(product)
        # The bias's address is part of the descriptor, which threads share.
        attribute = CUBLASLT_MATMUL_DESC_BIAS_POINTER
        issue(c_step(_set_attribute, operation, attribute, [bias], 8), product, lock=self._lock)

    def keeps_nan(self, dtype: DType, *matrices: MatrixLayout, batch: int) -> bool:
        """Test whether the ReLU epilogue propagates NaN, which depends on the algorithm."""
        stream = get_current_stream()
        nbytes = max(matrix.nbytes(dtype, batch) for matrix in matrices)
        try:
            nans, y, workspace = alloc(nbytes), alloc(nbytes), alloc(self.workspace)
        except MemoryError:
            return False
        api.memsetAsync(nans.ptr, 0xFF, nbytes, stream.ptr)
        bias, addend = (nans.ptr * there for there in self._flags[:2])
        self.launch(nans.ptr, nans.ptr, bias, addend, 0, y.ptr, workspace.ptr)
        first = ctypes.c_uint64()
        api.memcpyAsync(
            ctypes.addressof(first), y.ptr, dtype.itemsize, api.memcpyDeviceToHost, stream.ptr
        )
        stream.synchronize()
        return bool(first.value << 1 & (1 << 8 * dtype.itemsize) - 1)


def _fastest(dtype: DType, tf32: bool, batch: int, *rest: Any) -> int:
    a, b, y, flags = rest

    def candidate(rank: int) -> Planned:
        product = Gemm(dtype, tf32, batch, a, b, y, flags, rank)

        def launch(b: int, a: int, y: int, workspace: int) -> None:
            product.launch(b, a, a * flags.bias, y * flags.add, 0, y, workspace)

        return launch, product.workspace

    sizes = [matrix.nbytes(dtype, batch) for matrix in (b, a, y)]
    problem = _library.cublasLtGetVersion(), dtype, tf32, batch, rest
    return autotune.fastest(problem, sizes, lambda: list(map(candidate, range(TIMED))))


def plan(
    dtype: DType,
    tf32: bool,
    batch: int,
    a: MatrixLayout,
    b: MatrixLayout,
    y: MatrixLayout,
    flags: EpilogueFlags,
    is_tuned: bool = False,
) -> Planned | None:
    """Return a GEMM's launch and workspace size, or None if cuBLASLt declines the case."""
    if max(batch, *a[:3], *b[:3]) >= 1 << 31:
        return None
    try:
        problem = dtype, tf32, batch, a, b, y, flags
        product = Gemm(*problem, _fastest(*problem) if is_tuned else 0)
        if flags.relu and not product.keeps_nan(dtype, a, b, y, batch=batch):
            return None
    except LibraryError as error:
        if error.status in (CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_NOT_SUPPORTED):
            return None
        raise
    return product.launch, product.workspace
