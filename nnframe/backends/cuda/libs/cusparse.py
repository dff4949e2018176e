"""The product of a CSR matrix and a dense matrix (SpMM), by cuSPARSE."""

from __future__ import annotations

import ctypes
import threading
from ctypes import byref
from functools import cache
from typing import Any

from nnframe.backends.cuda.libs.data_types import CUDA_R_32F, CUDA_R_64F
from nnframe.backends.cuda.runtime import library
from nnframe.backends.cuda.runtime.device import current_device, get_current_stream
from nnframe.backends.cuda.runtime.launch import KERNELS
from nnframe.backends.cuda.runtime.library import Resource
from nnframe.backends.cuda.runtime.recording import in_python
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Spec, row_major
from nnframe.ops.linalg.spmm import SPMM

# From cusparse.h.
CUSPARSE_ORDER_COL = 1
CUSPARSE_ORDER_ROW = 2
CUSPARSE_INDEX_64I = 3
CUSPARSE_INDEX_BASE_ZERO = 0
CUSPARSE_OPERATION_NON_TRANSPOSE = 0
CUSPARSE_SPMM_CSR_ALG2 = 6  # the fastest
CUSPARSE_SPMM_CSR_ALG3 = 12  # deterministic

PLACEHOLDER = 256  # an address for descriptors, until a launch brings the real ones
_SIGNATURES = {
    "Create": "p",
    "Destroy": "p",
    "SetStream": "pp",
    "CreateCsr": "p lll ppp iiii",
    "CsrSetPointers": "pppp",
    "DestroySpMat": "p",
    "CreateDnMat": "p lll p ii",
    "DnMatSetValues": "pp",
    "DestroyDnMat": "p",
    "SpMM_bufferSize": "p ii ppppp ii p",
    "SpMM": "p ii ppppp ii p",
}


@cache
def _functions() -> dict[str, Any]:
    """Load cuSPARSE, which is large, at the first sparse product."""
    found = library.find("cusparse", "cuSPARSE")
    found.cusparseGetErrorString.restype = ctypes.c_char_p
    declare = library.declarer(found, lambda status: found.cusparseGetErrorString(status).decode())
    return {name: declare(f"cusparse{name}", letters) for name, letters in _SIGNATURES.items()}


@cache
def _handle(index: int) -> tuple[Resource, threading.Lock]:
    return Resource(_functions()["Create"], _functions()["Destroy"]), threading.Lock()


def _described(kind: str, destroyed_as: str, *fields: int) -> Resource:
    api = _functions()
    return Resource(lambda out: api[f"Create{kind}"](out, *fields), api[f"Destroy{destroyed_as}"])


def _dense(spec: Spec, kind: int) -> Resource:
    rows, columns = spec.shape
    lead, order = (
        (columns, CUSPARSE_ORDER_ROW) if spec.is_dense(row_major) else (rows, CUSPARSE_ORDER_COL)
    )
    return _described("DnMat", "DnMat", *spec.shape, lead, PLACEHOLDER, kind, order)


@KERNELS.register(SPMM, row_major)
def _spmm(call: Call) -> Kernel:
    (*_, entries, x), (y,) = call.inputs, call.outputs
    api, (handle, lock) = _functions(), _handle(current_device())
    wide = x.dtype is dtypes.float64
    kind, number = (CUDA_R_64F, ctypes.c_double) if wide else (CUDA_R_32F, ctypes.c_float)
    sizes = y.shape[0], x.shape[0], entries.numel
    indexing = CUSPARSE_INDEX_64I, CUSPARSE_INDEX_64I, CUSPARSE_INDEX_BASE_ZERO
    a = _described("Csr", "SpMat", *sizes, *[PLACEHOLDER] * 3, *indexing, kind)
    b, c = _dense(x, kind), _dense(y, kind)
    algorithm = CUSPARSE_SPMM_CSR_ALG3 if call.settings.repeatable else CUSPARSE_SPMM_CSR_ALG2
    transposes = [CUSPARSE_OPERATION_NON_TRANSPOSE] * 2
    problem = (handle, *transposes, byref(number(1)), a, b, byref(number(0)), c, kind, algorithm)
    with lock:
        api["SpMM_bufferSize"](*problem, byref(nbytes := ctypes.c_size_t()))

    @in_python
    def launch(starts: int, columns: int, values: int, x: int, y: int, workspace: int = 0) -> None:
        with lock:
            api["SetStream"](handle.address, get_current_stream().ptr)
            api["CsrSetPointers"](a.address, starts, columns, values)
            api["DnMatSetValues"](b.address, x)
            api["DnMatSetValues"](c.address, y)
            api["SpMM"](*problem, workspace)

    return Kernel("cuSPARSE spmm", launch, nbytes.value)
