"""Tensors that are written in pieces, as by `cat`, by padding, and by the gradient of `split`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.passes.patterns import Edits, edited, scalar_function
from nnframe.core.op import MAP
from nnframe.core.spec import ALIGNMENT, coalesce
from nnframe.core.storage import Storage

MAX_PIECES = 4  # into which a reader is split
SHORT_PERIOD = 128  # bytes; filling a part of each cache line costs as much as filling it all


class Band(NamedTuple):
    """The same range of bytes in each of the equal periods of a storage: a slice along one axis."""

    period: int
    start: int
    stop: int


def band_of(ref: Ref) -> Band | None:
    spec, size = ref.spec, ref.spec.dtype.itemsize
    sizes, (strides,) = coalesce(spec.shape, spec.strides)
    loops = [(n, stride * size) for n, stride in zip(sizes, strides) if n > 1]
    length = loops.pop()[0] * size if loops and loops[-1][1] == size else size
    count, period = loops.pop() if loops else (1, ref.storage.nbytes)
    fits = not loops and count * period == ref.storage.nbytes and 0 <= ref.offset <= period - length
    return Band(period, ref.offset, ref.offset + length) if fits else None


def _gaps(pieces: Sequence[Ref]) -> list[Band] | None:
    """Return what disjoint bands of one period leave of their storage, or None if they are not."""
    bands = sorted(filter(None, map(band_of, pieces)))
    if len(bands) < len(pieces) or bands[0].period != bands[-1].period:
        return None
    period = bands[0].period
    ends = zip([0, *(band.stop for band in bands)], [*(band.start for band in bands), period])
    gaps = [Band(period, start, stop) for start, stop in ends if start != stop]
    return gaps if all(gap.start < gap.stop for gap in gaps) else None


def are_disjoint(*pieces: Ref) -> bool:
    return _gaps(pieces) is not None


def _writes(program: Program, storage: Storage) -> list[Instruction]:
    """Return the maps that write a storage of the program's own before anything else reads it."""
    positions = program.writers[storage]
    steps = [program.instructions[i] for i in positions]
    if storage in program.outer or not all(s.op is MAP and len(s.outputs) == 1 for s in steps):
        return []
    is_unread = all(i > positions[-1] or i in positions for i in program.readers[storage])
    return steps if is_unread and len({s.outputs[0].spec.dtype for s in steps}) == 1 else []


def is_assembled(program: Program, storage: Storage) -> bool:
    """Tell whether each element of a storage is written once, and read only after that."""
    steps = _writes(program, storage)
    if not steps or any(ref.storage is storage for step in steps for ref in step.inputs):
        return False
    return _gaps([step.outputs[0] for step in steps]) == []


def _over_fill(step: Instruction, is_zero: bool) -> Instruction | None:
    """Return a piece's write in a form that does not read the fill below it."""
    (piece,) = step.outputs
    others = [ref for ref in step.inputs if ref.storage is not piece.storage]
    if len(others) == len(step.inputs):
        return step
    is_sum = scalar_function(step) == "add" and len(step.attrs.steps) == 3 and len(others) == 1
    if not (is_zero and is_sum and step.inputs[0].coincides(piece)):
        return None
    return nests.copying(others[0], piece)


def fill_only_gaps(program: Program) -> Program:
    """Where slices are written over a fill, or added to zeros, fill only what they leave."""
    edits: Edits = {}
    for storage, positions in list(program.writers.items()):
        if len(positions) < 2 or not (steps := _writes(program, storage)):
            continue
        fill, (whole,) = steps[0], steps[0].outputs
        if not (whole.is_whole and len(fill.attrs.steps) == 1 and fill.inputs[0].spec.immediate):
            continue
        pieces = [_over_fill(step, fill.inputs[0].storage.address == 0) for step in steps[1:]]
        gaps = _gaps([step.outputs[0] for step in steps[1:]])
        if (
            gaps is None
            or len(gaps) > 2
            or (gaps and gaps[0].period < SHORT_PERIOD)
            or not all(pieces)
        ):
            continue
        edits |= {positions[0]: []} | {i: [new] for i, new in zip(positions[1:], pieces) if new}
        edits[positions[-1]] += [fill._replace(outputs=(_view(whole, gap),)) for gap in gaps]
    return edited(program, edits)


def _view(whole: Ref, band: Band) -> Ref:
    size = whole.spec.dtype.itemsize
    shape = whole.storage.nbytes // band.period, (band.stop - band.start) // size
    strides, aligned = (band.period // size, 1), band.start % ALIGNMENT == 0
    spec = whole.spec.but(shape=shape, strides=strides, logical_strides=strides, aligned=aligned)
    return Ref(whole.storage, band.start, spec)


def _on_piece(piece: Instruction, reader: Instruction, whole: Ref) -> Instruction | None:
    """Return one map that computes a piece, and from it the reader's result for its elements."""
    if not (source := nests.as_nest(piece)):
        return None
    part = nests.restricted(reader, whole, source.outputs[0], source.attrs.shape)
    if not (part and (pair := nests.aligned(source, part))):
        return None
    both = nests.fused(*pair, lambda ref: ref.storage is not whole.storage)
    return both and nests.as_map(both)


def split_readers(program: Program) -> Program:
    """Move the only reader of a concatenation, if it is elementwise, into each of the pieces."""
    edits: Edits = {}
    for storage, positions in list(program.writers.items()):
        readers = program.readers[storage]
        if not (1 < len(positions) <= MAX_PIECES and len(readers) == 1):
            continue
        (at,), step = readers, program.instructions[readers[0]]
        is_free = edits.keys().isdisjoint([at, *positions]) and program.is_temporary(storage)
        if not (is_free and step.op is MAP and is_assembled(program, storage)):
            continue
        if not (program.is_value(step.outputs[0]) and (reader := nests.as_nest(step))):
            continue
        whole = next(ref for ref in reader.inputs if ref.storage is storage)
        sources = [(i, ref) for i in positions for ref in program.instructions[i].inputs]
        if not whole.is_whole or any(program.is_written(ref, i, at) for i, ref in sources):
            continue
        parts = [_on_piece(program.instructions[i], reader, whole) for i in positions]
        if all(parts):
            edits |= {i: [] for i in positions} | {at: [part for part in parts if part]}
    return split_readers(edited(program, edits)) if edits else program
