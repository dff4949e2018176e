"""On Apple silicon, large GEMMs go through NumPy to Accelerate, which has the matrix unit."""

from __future__ import annotations

import platform
import sys

import numpy as np

from nnframe.core.dtypes import HALVES
from nnframe.core.runtime.backend import Call
from nnframe.ops.compiler_ops import EPILOGUE
from nnframe.ops.linalg.matmul import MATMUL

MIN_PRODUCTS = 1 << 22  # of one matrix, which repay the call of NumPy


def _has_accelerate() -> bool:
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "accelerate" in np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
    return False


HAS_ACCELERATE = _has_accelerate()


def is_for_accelerate(call: Call) -> bool:
    """Such a GEMM takes no epilogue. BLAS needs each operand to be contiguous one way."""
    if (call := call.attrs.inner(call) if call.op is EPILOGUE else call).op is not MATMUL:
        return False
    a, b = call.inputs[:2]
    is_large = a.shape[-2] * a.shape[-1] * call.outputs[0].shape[-1] >= MIN_PRODUCTS
    return is_large and a.dtype not in HALVES and 1 in a.strides[-2:] and 1 in b.strides[-2:]
