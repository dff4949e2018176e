"""Ops that CuPy runs: the solvers, cuSPARSE's product, and users' own."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import cupyx

from nnframe.backends.cuda.interop import as_array
from nnframe.backends.cuda.launch import KERNELS
from nnframe.core.kernel import Call, Kernel
from nnframe.core.spec import row_major
from nnframe.errors import ShapeError
from nnframe.ops.spmm import SPMM


def _kernel(call: Call, function: Callable[..., Any]) -> Kernel:
    def launch(*words: int) -> None:
        specs = (*call.inputs, *call.outputs)
        arrays = [as_array(None, address, spec) for address, spec in zip(words, specs)]
        with cupyx.errstate(linalg="raise"):
            results = function(call, *arrays[: len(call.inputs)])
        outputs = arrays[len(call.inputs) :]
        for output, result in zip(outputs, results if len(outputs) > 1 else [results]):
            output[...] = result

    return Kernel(f"CuPy {call.op}", launch, capturable=False)


def prepare(call: Call) -> Kernel | None:
    return _kernel(call, call.op.cupy) if call.op.cupy else None


@KERNELS.register(SPMM, row_major)
def _spmm(call: Call) -> Kernel:
    shape = (call.outputs[0].shape[0], call.inputs[3].shape[0])
    if max(*shape, call.inputs[2].numel) >= 1 << 31:
        raise ShapeError(
            f"matmul: on a GPU, a sparse {shape} has its sizes and entries below 2**31."
        )

    def multiply(call: Call, starts: Any, columns: Any, values: Any, dense: Any) -> Any:
        return (
            import_module("cupyx.scipy.sparse").csr_matrix((values, columns, starts), shape) @ dense
        )

    return _kernel(call, multiply)
