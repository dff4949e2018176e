"""On the CPU, a loop's constant weights are packed into panels once, and not in each step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Program
from nnframe.compiler.passes.decompose import expanded
from nnframe.compiler.passes.patterns import edited
from nnframe.compiler.scan.distribution import Distribution
from nnframe.core.dispatch import apply, copy_in
from nnframe.core.runtime.backend import backend_of
from nnframe.core.spec import row_major
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.ops.compiler_ops import PACKED_MATMUL
from nnframe.ops.linalg.matmul import MATMUL, Gemm
from nnframe.ops.shape.pad import pad

FEW_ROWS = 4  # which dot products serve better


def _packed(how: Gemm, a: Tensor, b: Tensor, *bias: Tensor) -> list[Any]:
    b, width = b.mT if how.b else b, backend_of(b.device).panel_bytes // b.dtype.itemsize
    whole = pad(b, (0, -b.shape[1] % width)) if b.shape[1] % width else b
    panels = copy_in(whole.unflatten(1, (-1, width)).transpose(0, 1), row_major)
    return [apply(PACKED_MATMUL, (a.mT if how.a else a, panels, *bias), b.shape[1])]


def pack_weights(program: Program, strides: Mapping[Storage, int]) -> Program:
    edits, parts = {}, Distribution(program, strides, True)
    for i in parts.inside:
        step = program.instructions[i]
        if step.op is MATMUL and nests.backend_for(step).panel_bytes:
            shape, dtype = step.outputs[0].spec.shape, step.outputs[0].spec.dtype
            if dtype is not dtype.compute:
                continue
            if (
                len(shape) == 2
                and shape[0] > FEW_ROWS
                and step.inputs[1].storage not in parts.varying
            ):
                edits[i] = expanded(_packed, step)
    return edited(program, edits)
