"""A GEMM on many rows of a short embedding table is done on the table, before the lookup.

If S is the one-hot matrix that picks the rows, (S T) W is S (T W). The gradients of W, of T and of
the bias all follow from S.T @ G, which adds up the rows of G that have the same index.
"""

from __future__ import annotations

from typing import NamedTuple

from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.passes.patterns import Edits, edited, is_sum_of, traced
from nnframe.core.device import CPU
from nnframe.core.spec import row_major
from nnframe.core.tensor import Tensor
from nnframe.ops.indexing.gather_scatter import (
    GATHER,
    SCATTER,
    IndexOptions,
    ScatterReduce,
    put,
    take,
)
from nnframe.ops.linalg.matmul import MATMUL

# Costs on the CPU, counted in a GEMM's multiplications.
MOVE = 24  # of gathering or scattering an element
LAUNCHES = 1 << 19


class _Picks(NamedTuple):
    """The one-hot matrix S, as the indices of its ones."""

    indices: Ref  # a vector
    height: int  # of the table
    lookup: IndexOptions

    def table_for(self, rows: Ref) -> Ref:
        spec = rows.spec.new((self.height, rows.spec.shape[1]))
        return Ref(Symbolic(spec.nbytes), 0, spec)

    def gather(self, rows: Ref, table: Ref) -> list[Instruction]:
        return traced(lambda x, index: take(x, 0, index, self.lookup), rows, table, self.indices)

    def scatter(self, table: Ref, rows: Ref, reduce: ScatterReduce) -> list[Instruction]:
        def scattered(x: Tensor, index: Tensor) -> Tensor:
            return put(
                x.new_zeros(table.spec.shape), 0, index, x, self.lookup._replace(reduce=reduce)
            )

        return traced(scattered, table, rows, self.indices)

    def pays(self, *matrices: Ref) -> bool:
        """Return whether the rewrite saves time. These two matrices have a row for each index."""
        (count, first), (_, second) = (x.spec.shape for x in matrices)
        return (count - self.height) * first * second > MOVE * count * (first + second) + LAUNCHES


def _picks(program: Program, step: Instruction, rows: Ref, at: int) -> _Picks | None:
    """Return S if a gather or scatter moves just these rows, by an index that is final at `at`."""
    table, index, values = step.operands[:3]
    alike = values.spec.shape == (1, *rows.spec.shape) and values.storage is rows.storage
    plain = all(program.is_value(x) and x.spec.is_dense(row_major) for x in (values, rows))
    if not (alike and plain) or index.spec.strides[2] or not _is_final(program, index, at):
        return None
    shape, strides = index.spec.shape[1:2], index.spec.strides[1:2]
    vector = index._replace(
        spec=index.spec.but(shape=shape, strides=strides, logical_strides=strides)
    )
    return _Picks(vector, table.spec.shape[1], step.attrs._replace(reduce=ScatterReduce.ASSIGN))


def _is_final(program: Program, ref: Ref, at: int) -> bool:
    return not program.is_written(ref, at, len(program.instructions))


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self.program, self.steps = program, program.instructions
        self.edits: Edits = {}
        self.tables: dict[tuple[_Picks, Ref, ScatterReduce], Ref] = {}

    def source(self, rows: Ref) -> _Picks | None:
        at = next(iter(self.program.writers[rows.storage]), None)
        if at is None or self.steps[at].op is not GATHER:
            return None
        return _picks(self.program, self.steps[at], rows, at)

    def table(self, at: int, picks: _Picks, rows: Ref, reduce: ScatterReduce) -> Ref:
        """Rows scattered into zeros, once for all who need that.

        T too is made anew like this, so that a NaN in a row that nobody looks up reaches nothing.
        """
        if (table := self.tables.get((picks, rows, reduce))) is None:
            table = self.tables[picks, rows, reduce] = picks.table_for(rows)
            self.emit(at, *picks.scatter(table, rows, reduce))
        return table

    def emit(self, at: int, *steps: Instruction) -> None:
        self.edits.setdefault(at, []).extend(steps)

    def forward(self, at: int, step: Instruction) -> None:
        """Rewrite (S T) W."""
        (rows, *others), (result,) = step.inputs, step.outputs
        if (picks := self.source(rows)) and picks.pays(rows, result) and result.is_whole:
            table, short = (
                self.table(at, picks, rows, ScatterReduce.ASSIGN),
                picks.table_for(result),
            )
            product = step._replace(inputs=(table, *others), outputs=(short,))
            self.emit(at, product, *picks.gather(result, short))

    def weight_gradient(self, at: int, step: Instruction) -> None:
        """Rewrite G.T @ (S T), or its transpose."""
        a, b, *bias = step.inputs
        for rows, g, order in (a, b, 1), (b, a, -1):
            if (picks := self.source(rows)) and picks.pays(a, b) and _is_final(self.program, g, at):
                pair = (
                    self.table(at, picks, rows, ScatterReduce.ASSIGN),
                    self.table(at, picks, g, ScatterReduce.ADD),
                )
                return self.emit(at, step._replace(inputs=(*pair[::order], *bias)))

    def table_gradient(self, at: int, step: Instruction) -> None:
        """Rewrite S.T @ (G W), which a scatter adds to its target."""
        (g, weight, *bias), (rows,) = step.inputs, step.outputs
        i = self.program.sole_reader(rows)
        if i is None or bias or (scatter := self.steps[i]).op is not SCATTER:
            return
        picks = (
            _picks(self.program, scatter, rows, at)
            if scatter.attrs.reduce is ScatterReduce.ADD
            else None
        )
        if picks and picks.pays(g, rows) and _is_final(self.program, g, at):
            sums, short = self.table(at, picks, g, ScatterReduce.ADD), picks.table_for(rows)
            self.emit(at, step._replace(inputs=(sums, weight), outputs=(short,)))
            self.emit(i, *traced(Tensor.add_, scatter.outputs[0], scatter.outputs[0], short))

    def bias_gradient(self, at: int, step: Instruction) -> None:
        """Sum the rows of S.T @ G instead of those of G, if it is computed already."""
        for (_, g, reduce), sums in self.tables.items():
            if reduce is ScatterReduce.ADD and is_sum_of(step, g) and 0 in step.attrs.dims:
                return self.emit(at, step._replace(inputs=(sums,)))


def hoist_gemm_over_embedding(program: Program) -> Program:
    """Rewrite the CPU's GEMMs. The costs are the CPU's, and its scatters are deterministic."""
    rewriter = _Rewriter(program)
    for at, step in enumerate(program.instructions):
        result = step.outputs[0].spec
        if step.op is not MATMUL or result.ndim != 2 or result.device is not CPU:
            rewriter.bias_gradient(at, step)
        elif not step.attrs.a:
            rewriter.forward(at, step)
            if at not in rewriter.edits:
                rewriter.table_gradient(at, step)
        elif not step.attrs.b:
            rewriter.weight_gradient(at, step)
    return edited(program, rewriter.edits)
