"""What a back end needs to build a graph of launches: dependencies, and dynamic addresses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from nnframe.compiler.ir import Instruction, Ref
from nnframe.compiler.memory_plan import Arena
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import DynamicAddress
from nnframe.core.storage import Storage


def dependencies(steps: Sequence[Instruction], arenas: Iterable[Arena]) -> list[set[int]]:
    """Return, for each instruction, the earlier ones that must finish first.

    These are its read-after-write, write-after-read and write-after-write hazards, including those
    from the reuse of arena bytes. An instruction's workspace is keyed by its position.
    """
    previous_occupants = {
        key: before for arena in arenas for key, before in arena.previous_occupants().items()
    }
    writer: dict[Hashable, int] = {}
    users: dict[Hashable, set[int]] = defaultdict(set)  # the last writer, and readers since
    result = []
    for i, step in enumerate(steps):
        read: list[Hashable] = [ref.storage for ref in step.inputs]
        written: list[Hashable] = [*(ref.storage for ref in step.outputs), i]
        evicted = [old for key in read + written for old in previous_occupants.pop(key, ())]
        earlier = {writer[key] for key in read if key in writer}
        result.append(earlier.union(*(users[key] for key in written + evicted)))
        for key in read:
            users[key].add(i)
        for key in written:
            writer[key], users[key] = i, {i}
    return result


def extents(steps: Sequence[Instruction], slots: Mapping[Storage, int]) -> list[DynamicAddress]:
    """Return the bytes of each storage that are used, and whether they are read or written."""
    uses: dict[Storage, list[tuple[Ref, bool]]] = defaultdict(list)  # in order; True for a write
    for step in steps:
        for k, ref in enumerate(step.operands):
            if ref.storage in slots:
                if step.op is MAP and step.attrs.guarded:  # it may leave the old values
                    uses[ref.storage].append((ref, False))
                uses[ref.storage].append((ref, k >= len(step.inputs)))
    return [_extent(slots[storage], used) for storage, used in uses.items()]


def _extent(slot: int, used: list[tuple[Ref, bool]]) -> DynamicAddress:
    start = min(ref.offset for ref, _ in used)  # below 0 if the slot starts inside its storage
    stop = max(ref.offset + ref.spec.nbytes for ref, _ in used)
    first, is_write = used[0]
    is_overwritten = is_write and first.spec.is_dense() and first.spec.nbytes == stop - start
    written = any(writes for _, writes in used)
    return DynamicAddress(slot, start, stop, read=not is_overwritten, written=written)
