"""The passes, in order. Each is a function from a program to a program."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.compiler.fusion.elementwise import fuse
from nnframe.compiler.fusion.epilogue import fuse_epilogues
from nnframe.compiler.fusion.norm_backward import gate_norm_gradients, rectify_norm_gradients
from nnframe.compiler.fusion.reduction import fuse_into_sums
from nnframe.compiler.ir import Program, remove_dead_code
from nnframe.compiler.passes.embedding_gemm import multiply_before_lookup
from nnframe.compiler.passes.pooling import pool_before_relu, sum_before_unpooling
from nnframe.compiler.passes.recompute import recompute_activations
from nnframe.compiler.passes.simplify import (
    postpone_elementwise,
    separate_values,
    share_subexpressions,
)

PASSES: tuple[Callable[[Program], Program], ...] = (
    separate_values,
    share_subexpressions,
    remove_dead_code,
    multiply_before_lookup,
    pool_before_relu,
    sum_before_unpooling,
    rectify_norm_gradients,
    recompute_activations,
    fuse_epilogues,
    gate_norm_gradients,
    postpone_elementwise,
    fuse,
    fuse_into_sums,
)


def optimize(program: Program) -> Program:
    for improve in PASSES:
        program = improve(program)
    return program
