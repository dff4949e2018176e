"""General epilogues: a GEMM joins the loop nest that first reads its product."""

from __future__ import annotations

from nnframe.compiler.fusion import nests
from nnframe.compiler.fusion.column_sums import split_reduction
from nnframe.compiler.fusion.loops import WINDOW
from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import Edits, edited, with_kernel
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.spec import dense_strides
from nnframe.ops.compiler_ops import GEMM_NEST, GemmNest
from nnframe.ops.linalg.matmul import MATMUL


def _parts(nest: Instruction, product: Ref) -> list[Ref]:
    own = {ref for ref in nest.inputs if ref.storage is product.storage}
    return sorted(own, key=lambda ref: ref.offset)


def _over_rows(nest: Instruction, product: Ref) -> Instruction | None:
    """Return a nest with the product's rows, if it reads equal slices of them, in order."""
    (rows, columns), count = product.spec.shape, len(_parts(nest, product))
    width, attrs = columns // count, nest.attrs
    is_pointwise = not attrs.reduces_rows and attrs.batches <= 1 and attrs.width in (0, width)
    if not is_pointwise or columns % count or nests.points(nest) != rows * width:
        return None
    if not (rowwise := nests.split(nest, [width])):
        return None
    shape = rowwise.attrs.shape
    strides = [n * count if n >= width else n for n in dense_strides(shape)]
    slices = [nests.with_strides(product, shape, strides, i * width) for i in range(count)]
    rowwise = rowwise._replace(attrs=rowwise.attrs._replace(width=width))
    return rowwise if min(rows, width) > 1 and _parts(rowwise, product) == slices else None


def _with_parts_first(nest: Instruction, parts: list[Ref], is_kept: bool) -> Instruction:
    """Reorder a nest's inputs. If other readers need the parts, it stores them too."""
    inputs = parts + [ref for ref in nest.inputs if ref not in parts]
    steps = tuple(
        step._replace(args=(inputs.index(nest.inputs[step.args[0]]),))
        if step.fn == "load"
        else step
        for step in nest.attrs.group.steps
    )
    kept = parts * is_kept
    copies = [ScalarOp("load", x.spec.dtype.compute, (k,)) for k, x in enumerate(kept)]
    results = *nest.attrs.group.results, *range(len(steps), len(steps) + len(kept))
    attrs = nest.attrs._replace(group=FusionGroup(len(inputs), (*steps, *copies), results))
    return nest._replace(attrs=attrs, inputs=tuple(inputs), outputs=(*nest.outputs, *kept))


def _fused(gemm: Instruction, nest: Instruction, is_kept: bool) -> list[Instruction]:
    """Return the fused instruction and what adds up its column sums, if the back end takes it."""
    parts = _parts(nest, gemm.outputs[0])

    def joined(nest: Instruction) -> Instruction:
        specs, keeps = tuple(ref.spec for ref in parts), len(parts) * is_kept
        attrs = GemmNest(gemm.attrs, len(gemm.inputs), nest.attrs, specs, keeps)
        return Instruction(GEMM_NEST, attrs, gemm.inputs + nest.inputs[len(parts) :], nest.outputs)

    nest, rest = _with_parts_first(nest, parts, is_kept), list[Instruction]()
    if nest.attrs.batches and (splits := nests.backend_for(nest).splits_of(joined(nest).call)) > 1:
        nest, *rest = split_reduction(nest, splits)
    both = with_kernel(joined(nest))
    return [both, *rest] if both else []


def _first_reader(program: Program, at: int) -> int | None:
    """Return the position of a product's first reader, if the GEMM may move down to there."""
    gemm = program.instructions[at]
    product, readers = gemm.outputs[0], program.readers[gemm.outputs[0].storage]
    if not (product.spec.ndim == 2 and program.is_value(product) and readers):
        return None
    written = {ref.storage for ref in program.instructions[readers[0]].outputs}
    is_stale = any(
        x.storage in written or program.is_written(x, at, readers[0]) for x in gemm.inputs
    )
    return None if is_stale or readers[0] > at + WINDOW else readers[0]


def fuse_gemm_nests(program: Program) -> Program:
    edits: Edits = {}
    for at, gemm in reversed(list(enumerate(program.instructions))):  # so a nest takes its latest
        if gemm.op is not MATMUL or not nests.backend_for(gemm).has_loop_nests:
            continue
        if (reader := _first_reader(program, at)) is None or reader in edits:
            continue
        product, nest = gemm.outputs[0], nests.as_nest(program.instructions[reader])
        is_kept = not program.is_private(product) or program.readers[product.storage][-1] > reader
        if nest and (nest := _over_rows(nest, product)) and (both := _fused(gemm, nest, is_kept)):
            edits |= {at: [], reader: both}
    return edited(program, edits)
