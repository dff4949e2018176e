"""Elementwise fusion: chains become one kernel, and independent equal chains share a launch."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Any

from nnframe.compiler.fusion.expression import concatenate
from nnframe.compiler.ir import Instruction, Program, Ref, eliminate_dead_code
from nnframe.core.fusion_group import MAX_OPERANDS, MAX_STEPS
from nnframe.core.op import MAP
from nnframe.core.storage import Storage


def fuse_elementwise(program: Program) -> Program:
    reads = Counter(ref.storage for step in program.instructions for ref in step.inputs)

    def merge(chain: Sequence[Instruction]) -> Instruction:
        inside = Counter(ref.storage for step in chain for ref in step.inputs)

        def is_needed(output: Ref) -> bool:
            storage = output.storage
            return not program.is_temporary(storage) or reads[storage] > inside[storage]

        return Instruction(MAP, *concatenate(chain, is_needed))

    fused: list[Instruction] = []
    for is_map, run in groupby(program.instructions, key=lambda step: step.op is MAP):
        if not is_map:
            fused += run
            continue
        for stage in _stages(list(run)):
            # The parts of one chain depend on each other, so all first parts go first.
            for parts in zip_longest(*(_within_limits(chain, merge) for chain in stage)):
                fused += fuse_horizontally([part for part in parts if part])
    return program.with_(fused)


def fuse_live_maps(program: Program) -> Program:
    """The whole optimisation of a small program of the library's own."""
    return fuse_elementwise(eliminate_dead_code(program))


def _dependencies(run: Sequence[Instruction]) -> Iterator[tuple[int, int, bool]]:
    """Yield (earlier, later, whether they may fuse) for each pair whose order matters."""
    writer: dict[Storage, tuple[int, Ref]] = {}
    readers: dict[Storage, list[tuple[int, Ref]]] = defaultdict(list)
    for later, step in enumerate(run):
        before = [(writer[ref.storage], ref) for ref in step.operands if ref.storage in writer]
        before += [(read, ref) for ref in step.outputs for read in readers.pop(ref.storage, ())]
        for (earlier, theirs), ours in before:
            same_shape = run[earlier].outputs[0].spec.shape == step.outputs[0].spec.shape
            yield earlier, later, same_shape and theirs.coincides(ours)
        for ref in step.inputs:
            readers[ref.storage].append((later, ref))
        writer.update((ref.storage, (later, ref)) for ref in step.outputs)


def _stages(run: Sequence[Instruction]) -> list[list[list[Instruction]]]:
    """Split a run into ordered stages of independent chains, each of which can be one kernel.

    Every instruction goes in the latest stage that it can, which is where its consumers are.
    """
    edges = sorted(_dependencies(run), reverse=True)
    depth = [0] * len(run)  # how many stages must follow
    for earlier, later, together in edges:
        depth[earlier] = max(depth[earlier], depth[later] + (not together))
    leader = list(range(len(run)))

    def find(i: int) -> int:
        while leader[i] != i:
            leader[i] = leader[leader[i]]
            i = leader[i]
        return i

    for earlier, later, _ in edges:
        if depth[earlier] == depth[later]:
            leader[find(earlier)] = find(later)
    stages: list[dict[int, list[Instruction]]] = [defaultdict(list) for _ in range(max(depth) + 1)]
    for i, step in enumerate(run):
        stages[depth[i]][find(i)].append(step)
    return [list(stage.values()) for stage in reversed(stages)]


def _within_limits(
    chain: Sequence[Instruction], merge: Callable[[Sequence[Instruction]], Instruction]
) -> list[Instruction]:
    if len(chain) <= MAX_STEPS:
        merged = merge(chain)
        if len(merged.operands) <= MAX_OPERANDS and len(merged.attrs.steps) <= MAX_STEPS:
            return [merged]
    if not (half := len(chain) // 2):
        return list(chain)
    return _within_limits(chain[:half], merge) + _within_limits(chain[half:], merge)


def fuse_horizontally(stage: list[Instruction]) -> list[Instruction]:
    """Merge independent instructions that have the same group into one multi-tensor launch."""
    alike: dict[Any, list[Instruction]] = defaultdict(list)
    for step in stage:
        kinds = tuple((spec.dtype, spec.device, spec.immediate) for _, _, spec in step.operands)
        alike[step.attrs, kinds].append(step)
    return [
        Instruction(
            MAP,
            group,
            tuple(ref for step in members for ref in step.inputs),
            tuple(ref for step in members for ref in step.outputs),
        )
        for (group, _), members in alike.items()
    ]
