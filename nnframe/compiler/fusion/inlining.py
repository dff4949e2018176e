"""What to store and what to recompute: an elementwise value may be inlined into its readers.

Values are visited in order, over the forward and the backward pass alike. One is inlined if its
readers then cost less, counted in bytes moved, and no more memory is kept alive. So casts, views'
copies, dropout masks and activations are computed where they are used.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.core.fusion_group import FusionGroup
from nnframe.core.op import MAP
from nnframe.core.storage import Storage

SNAPSHOT_BYTES = 16
SHORT_LOOP = 16  # points; an innermost loop is not split into less
SIMPLE = {"cast", "add", "sub", "mul", "neg", "abs", "relu", "gate", "where", "maximum", "minimum"}
SIMPLE |= {"eq", "ne", "lt", "le", "bitwise_and", "bitwise_or", "bitwise_xor"}
COSTS = {"load": 0, "div": 8, "sqrt": 8, "rsqrt": 8, "uniform": 32} | dict.fromkeys(SIMPLE, 1)
OTHER_COST = 16


def _bytes(ref: Ref) -> int:
    return 0 if ref.spec.immediate else ref.spec.numel * ref.spec.dtype.itemsize


def _work(group: FusionGroup) -> int:
    return sum([COSTS.get(step.fn, OTHER_COST) for step in group.steps])


def updates(program: Program) -> set[int]:
    """Return the maps that write lasting state in place, or only serve those.

    They are left to the elementwise pass, which gives all parameters one launch.
    """
    found: set[int] = set()
    for i, step in reversed(list(enumerate(program.instructions))):
        storage = step.outputs[0].storage
        serves = program.is_temporary(storage) and found.issuperset(program.readers[storage])
        if step.op is MAP and (serves or storage in program.outer):
            found.add(i)
    return found


class _Inliner:
    def __init__(self, program: Program) -> None:
        self.program, skipped = program, updates(program)
        steps = enumerate(program.instructions)
        self.nests = {i: nest for i, s in steps if i not in skipped and (nest := nests.as_nest(s))}
        self.readers: dict[Storage, set[int]] = defaultdict(set)
        for storage, positions in program.readers.items():
            self.readers[storage].update(positions)
        self.stages = self._stages(skipped)
        self.homes = self._homes()
        self.changed: dict[int, Instruction | None] = {}

    def _stages(self, skipped: set[int]) -> list[int]:
        """Number the stretches of the program that could each be one kernel."""
        stages, stage, sums = [], 0, set[Storage]()
        for i, step in enumerate(self.program.instructions):
            is_other = i not in self.nests and i not in skipped
            if is_other or any(ref.storage in sums for ref in step.inputs):
                stage, sums = stage + 1, set()
            if i in self.nests and self.nests[i].attrs.batches:
                sums.add(step.outputs[0].storage)
            stages.append(stage)
        return stages

    def _is_candidate(self, i: int) -> bool:
        nest = self.nests[i]
        if nest.attrs.width or not self.program.is_private(nest.outputs[0]):
            return False
        return all(j in self.nests for j in self.readers[nest.outputs[0].storage])

    def _homes(self) -> dict[int, int]:
        """Return the stage in which each nest is first needed."""
        homes: dict[int, int] = {}
        for i in reversed(self.nests):
            readers = (
                self.readers[self.nests[i].outputs[0].storage] if self._is_candidate(i) else ()
            )
            homes[i] = min([homes[j] for j in readers], default=self.stages[i])
        return homes

    def _stays_intact(self, ref: Ref, start: int, stop: int) -> bool:
        writers = self.program.writers[ref.storage]
        return bisect_right(writers, start) == bisect_right(writers, stop)

    def _pays(self, i: int, readers: list[int]) -> bool:
        nest, backend = self.nests[i], nests.backend_for(self.nests[i])
        (value,), work = nest.outputs, _work(nest.attrs.group) * backend.scalar_cost
        count, sources = value.spec.numel, sum(map(_bytes, nest.inputs))
        uses = {
            (self.homes[j], ref.offset, ref.spec.numel / count, nests.points(self.nests[j]))
            for j in readers
            for ref in self.nests[j].inputs
            if ref.storage is value.storage
        }
        recomputed = sum(share * sources + points * work for _, _, share, points in uses)
        stored = sources + count * work + _bytes(value) * sum(share for _, _, share, _ in uses)
        if all(points != count for *_, points in uses):  # no reader's kernel can store it
            stored += _bytes(value) + backend.launch_cost
        if len({home for home, *_ in uses}) > 1:  # the price of holding it
            stored += _bytes(value)
        return recomputed <= stored + min(sources, 1 << 12)

    def _holds_more(self, i: int, last: int) -> bool:
        """Tell whether the sources would stay alive for a later stage, and outweigh the value."""
        nest, stage = self.nests[i], self.stages[last]
        held = {
            ref.storage
            for ref in nest.inputs
            if self.program.is_temporary(ref.storage)
            and self.stages[max(self.readers[ref.storage])] < stage
        }
        return sum(storage.nbytes for storage in held) > nest.outputs[0].storage.nbytes * 1.05

    def visit(self, i: int) -> None:
        nest = self.nests[i]
        readers = sorted(self.readers[storage := nest.outputs[0].storage])
        if not readers or not self._is_candidate(i) or self._holds_more(i, readers[-1]):
            return
        # The point of a snapshot, such as a generator's, is that its readers may move past a write.
        is_snapshot = len(nest.attrs.group.steps) == 1 and storage.nbytes <= SNAPSHOT_BYTES
        until = len(self.stages) if is_snapshot else readers[-1]
        if not all(self._stays_intact(ref, i, until) for ref in nest.inputs):
            return
        if not self._pays(i, readers):
            return
        rewritten = {j: inlined(nest, self.nests[j]) for j in readers}
        if all(rewritten.values()):
            self.changed |= rewritten | {i: None}
            self.nests |= {j: new for j, new in rewritten.items() if new}
            for ref in nest.inputs:
                self.readers[ref.storage] = self.readers[ref.storage] - {i} | set(readers)
            del self.readers[storage]


def inlined(producer: Instruction, reader: Instruction) -> Instruction | None:
    """Return a nest that computes the producer's value wherever `reader` would load it."""
    (value,), shortest = producer.outputs, min(reader.attrs.shape[-1], SHORT_LOOP)
    while view := next((ref for ref in reader.inputs if ref.storage is value.storage), None):
        part = nests.restricted(producer, value, view, reader.attrs.shape)
        if not part or part.attrs.shape[-1] < shortest or not (pair := nests.aligned(part, reader)):
            return None
        if pair[0].outputs[0] not in pair[1].inputs:
            return None
        if not (both := nests.fused(*pair, lambda ref: ref.storage is not value.storage)):
            return None
        reader = both
    return reader


def inline_values(program: Program) -> Program:
    inliner = _Inliner(program)
    for i in list(inliner.nests):
        inliner.visit(i)
    steps = (inliner.changed.get(i, step) for i, step in enumerate(program.instructions))
    return program.with_([step for step in steps if step])
