"""The passes, in order. Each is a function from a program to a program."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.compiler.epilogues import fuse_epilogues
from nnframe.compiler.gates import gate_norm_gradients, rectify_norm_gradients
from nnframe.compiler.lookups import multiply_before_lookup
from nnframe.compiler.pooling import pool_before_relu, sum_before_unpooling
from nnframe.compiler.recompute import recompute_activations
from nnframe.compiler.simplify import postpone_elementwise, separate_values, share_subexpressions
from nnframe.compiler.sums import fuse_into_sums
from nnframe.recorder.fuse import fuse
from nnframe.recorder.program import Program, remove_dead_code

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
