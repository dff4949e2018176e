"""The passes, in order. Each is a function from a program to a program."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.compiler.fusion.clamped_norms import fuse_clamped_norms
from nnframe.compiler.fusion.column_sums import split_column_sums
from nnframe.compiler.fusion.elementwise import fuse_elementwise
from nnframe.compiler.fusion.epilogue import fuse_epilogues
from nnframe.compiler.fusion.gemm_nests import fuse_gemm_nests
from nnframe.compiler.fusion.inlining import inline_values
from nnframe.compiler.fusion.loops import fuse_loops
from nnframe.compiler.fusion.norm_backward import (
    fuse_relu_norm_backward,
    fuse_residual_norm_backward,
)
from nnframe.compiler.fusion.reduction import fuse_reductions
from nnframe.compiler.fusion.sweeps import fuse_recurrences
from nnframe.compiler.ir import Program, eliminate_dead_code
from nnframe.compiler.passes.buffers import overwrite_operands, reuse_result_buffers
from nnframe.compiler.passes.decompose import decompose, decompose_batch_norms
from nnframe.compiler.passes.embedding_gemm import hoist_gemm_over_embedding
from nnframe.compiler.passes.layout import elide_copies
from nnframe.compiler.passes.merge_gemms import merge_gemms
from nnframe.compiler.passes.outer_products import factor_outer_products
from nnframe.compiler.passes.pieces import fill_only_gaps, split_readers
from nnframe.compiler.passes.pooling import pool_before_relu, sum_before_unpooling
from nnframe.compiler.passes.positions import compute_from_positions
from nnframe.compiler.passes.rematerialize import rematerialize_activations
from nnframe.compiler.passes.simplify import (
    eliminate_common_subexpressions,
    functionalize,
    hoist_casts,
    sink_elementwise,
)

PASSES: tuple[Callable[[Program], Program], ...] = (
    functionalize,
    eliminate_common_subexpressions,
    eliminate_dead_code,
    factor_outer_products,
    hoist_gemm_over_embedding,
    pool_before_relu,
    sum_before_unpooling,
    decompose_batch_norms,
    fuse_relu_norm_backward,
    rematerialize_activations,
    fuse_epilogues,
    fuse_residual_norm_backward,
    decompose,
    fuse_recurrences,
    compute_from_positions,
    eliminate_dead_code,
    fill_only_gaps,
    elide_copies,
    split_readers,
    inline_values,
    fuse_loops,
    eliminate_dead_code,  # a fused nest drops the results that nothing reads, and their operands
    sink_elementwise,
    hoist_casts,
    merge_gemms,
    fuse_gemm_nests,
    split_column_sums,
    fuse_elementwise,
    fuse_clamped_norms,
    fuse_reductions,
    overwrite_operands,
    reuse_result_buffers,
)


def optimize(program: Program) -> Program:
    for run_pass in PASSES:
        program = run_pass(program)
    return program
