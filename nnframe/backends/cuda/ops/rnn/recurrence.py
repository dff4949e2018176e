"""A recurrence and its gradient: in one persistent kernel if that fits, else step by step."""

from __future__ import annotations

from nnframe.backends.cuda.ops.rnn import persistent, single_block
from nnframe.backends.cuda.runtime.graph_cache import Hazard, OrderedKernel
from nnframe.backends.cuda.runtime.launch import (
    KERNELS,
    Launch,
    bind,
    instance,
    with_optional_words,
)
from nnframe.backends.cuda.runtime.recording import in_python, recorded
from nnframe.backends.cuda.runtime.sizes import blocks_for, workspace_offsets
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import ALIGNMENT, Spec, row_major
from nnframe.ops.linalg.matmul import MATMUL, Gemm
from nnframe.ops.nn.recurrence import RECUR, RECUR_GRAD, Pass

# Positions among the operands of recurrence.cuh.
WEIGHT, FIRST_H, LAST_H = 1, 2, 7  # forward
DX, DR = 6, 9  # backward


def _present(call: Call) -> list[bool]:
    """Return which of the operands of recurrence.cuh the call has."""
    how: Pass = call.attrs
    states = [True, how.cell.states > 1]
    if call.op is RECUR:
        return [True, True, *states, how.cell.apart, how.ragged, True, *states, *[how.training] * 2]
    return [True, True, True, *states, how.ragged, True, *states, how.cell.apart]


def _stepwise(call: Call, rows: Spec, flip: bool) -> tuple[Launch, Launch, int]:
    """Return the launches of a step's GEMM and of its cell, and the size of their workspace.

    The first takes (rows, weight, workspace), the second (*operands, workspace, step).
    """
    how: Pass = call.attrs
    (steps, batch, *_), weight = call.inputs[0].shape, call.inputs[1]
    hidden, factors = weight.shape[1], Gemm(False, flip, how.tf32)
    result = MATMUL.shapes(factors, rows, weight)
    product = KERNELS.prepare[MATMUL](
        Call(MATMUL, factors, (rows, weight), (result,), call.settings)
    )
    assert product is not None
    carried = how.cell.states * batch * hidden * weight.dtype.compute.itemsize
    _, products, scratch, end = workspace_offsets(carried, result.nbytes, product.workspace)
    name = "step_forward" if call.op is RECUR else "step_backward"
    function = instance("stepwise.cu", name, weight.dtype, f"nf::{how.cell.name}")
    words = len(_present(call)) + 3
    cell = bind(function, blocks_for(batch * hidden), words, steps, batch, hidden, how.reverse)

    def multiply(rows: int, weight: int, space: int) -> None:
        product.launch(rows, weight, space + products, *[space + scratch] * bool(product.workspace))

    def update(*words: int) -> None:
        cell(*words[:-1], words[-2] + products, words[-1])

    return recorded(multiply), recorded(update), end


def _steps_forward(call: Call) -> tuple[Launch, int]:
    y = call.outputs[0]
    multiply, cell, workspace = _stepwise(call, y.new(y.shape[1:]), flip=True)

    def launch(*words: int) -> None:
        for step in range(call.inputs[0].shape[0]):
            multiply(words[LAST_H if step else FIRST_H], words[WEIGHT], words[-1])
            cell(*words, step)

    return launch, workspace


def _steps_backward(call: Call) -> tuple[Launch, int]:
    dx, how = call.outputs[0], call.attrs
    steps, rows = dx.shape[0], dx.new(dx.shape[1:])
    multiply, cell, workspace = _stepwise(
        call, rows.but(aligned=not rows.nbytes % ALIGNMENT), False
    )

    def launch(*words: int) -> None:
        for left in range(steps, 0, -1):
            cell(*words, left)
            t = steps - left if how.reverse else left - 1
            multiply(
                words[DR if how.cell.apart else DX] + t * rows.nbytes, words[WEIGHT], words[-1]
            )
        cell(*words, 0)

    return launch, workspace


@KERNELS.register(RECUR, row_major)
@KERNELS.register(RECUR_GRAD, row_major)
def _recur(call: Call) -> Kernel:
    (sequence, weight, *_), how, present = call.inputs, call.attrs, _present(call)
    sizes, backward = (*sequence.shape[:2], weight.shape[1]), call.op is RECUR_GRAD
    if single_block.suits(how, weight.dtype, sizes):
        launch = single_block.plan(how, weight.dtype, sizes, backward, len(present))
        return Kernel("persistent in a block", with_optional_words(present, launch))
    for config in persistent.candidates(how, weight.dtype, sizes, backward):
        if found := persistent.plan(how, weight.dtype, sizes, config, len(present)):
            launch = with_optional_words([*present, bool(found.workspace)], found.launch)
            if config.clustered:
                return Kernel("persistent in clusters", launch)
            return OrderedKernel(
                "persistent in a grid", launch, found.workspace, hazard=Hazard.EXCLUSIVE
            )
    launch, workspace = (_steps_backward if backward else _steps_forward)(call)
    launch = in_python(launch)  # a recording would grow with the sequence
    return Kernel("step by step", with_optional_words([*present, True], launch), workspace)
