"""The fallback to CuPy, for the linear solvers and for custom ops."""

from __future__ import annotations

import cupyx

from nnframe.backends.cuda.runtime.interop import as_array
from nnframe.core.runtime.backend import Call, Kernel


def prepare(call: Call) -> Kernel | None:
    if not (function := call.op.cupy):
        return None

    def launch(*words: int) -> None:
        specs = (*call.inputs, *call.outputs)
        arrays = [as_array(None, address, spec) for address, spec in zip(words, specs)]
        with cupyx.errstate(linalg="raise"):
            results = function(call, *arrays[: len(call.inputs)])
        outputs = arrays[len(call.inputs) :]
        for output, result in zip(outputs, results if len(outputs) > 1 else [results]):
            output[...] = result

    return Kernel(f"CuPy {call.op}", launch, capturable=False)
