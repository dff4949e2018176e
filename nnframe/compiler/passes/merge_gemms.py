"""GEMMs that share an operand become one, as for the queries, keys and values of attention.

Their other operands and their results are moved side by side, so nothing is copied. That needs
temporaries, such as the weights' casts under autocast.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from itertools import accumulate

from nnframe.compiler.fusion import nests
from nnframe.compiler.ir import Instruction, Program, Ref, Symbolic
from nnframe.compiler.passes.layout import Relocation
from nnframe.compiler.passes.patterns import Edits, edited
from nnframe.core.fusion_group import FusionGroup
from nnframe.core.loop_nest import LOOP
from nnframe.core.op import MAP
from nnframe.core.spec import row_major
from nnframe.core.storage import Storage
from nnframe.ops.linalg.matmul import MATMUL, PLAIN

MAX_MERGED = 8
SOON = 32  # instructions; a result that is read later than that is saved for backward


def _joined(parts: Sequence[Ref], axis: int) -> tuple[Ref, list[Ref]] | None:
    """Return a new concatenation of dense tensors, and each one's place in it."""
    sizes, first = [ref.spec.shape[axis] for ref in parts], parts[0].spec
    is_plain = all(ref.is_whole and ref.spec.is_dense(row_major) for ref in parts)
    if not is_plain or any(n % 8 for n in sizes) or len({x.storage for x in parts}) < len(parts):
        return None
    spec = first.new((*first.shape[:axis], sum(sizes), *first.shape[axis + 1 :]))
    storage, step = Symbolic(spec.nbytes), spec.strides[axis] * spec.dtype.itemsize
    places = [
        Ref(storage, start * step, spec.but(shape=ref.spec.shape))
        for ref, start in zip(parts, accumulate(sizes, initial=0))
    ]
    return Ref(storage, 0, spec), places


def _position(program: Program, members: Sequence[int]) -> int | None:
    """Return a member's position at which all operands are final, and no result is needed yet."""
    steps = {at: program.instructions[at] for at in members}
    operands = [x.storage for step in steps.values() for x in step.inputs]
    for storage in operands:
        writes = program.writers[storage]
        reads = [i for i in program.readers[storage] if i not in writes]
        if writes and writes[-1] > reads[0]:
            return None
    ready = max([i for storage in operands for i in program.writers[storage]], default=-1)
    needed = min(i for step in steps.values() for i in program.readers[step.outputs[0].storage])
    return min((at for at in members if ready < at < needed), default=None)


def _merged(relocation: Relocation, members: list[int], shared: int) -> Edits:
    """Merge GEMMs that have the same operand number `shared`."""
    program, steps = relocation.program, [relocation[at] for at in members]
    first, results = steps[0], [step.outputs[0] for step in steps]
    axes = {0: int(first.attrs.a)} if shared else {1: int(not first.attrs.b), 2: 0}
    columns = {k: [s.inputs[k] for s in steps] for k in range(len(first.inputs)) if k != shared}
    parts = [ref for column in columns.values() for ref in column]
    if not (
        all(program.is_temporary(x.storage) for x in parts)
        and all(map(program.is_private, results))
    ):
        return {}
    joined = [_joined(column, axes[k]) for k, column in columns.items() if k in axes]
    joined.append(_joined(results, 1 - shared))
    if (
        (at := _position(program, members)) is None
        or len(joined) <= len(columns)
        or not all(joined)
    ):
        return {}
    wholes, places = zip(*filter(None, joined))
    copies = list(map(nests.copying, parts + results, (x for own in places for x in own)))

    # A result that is saved is copied out, if it would keep larger ones alive.
    saved = [x for x in results if program.readers[x.storage][-1] > max(members) + SOON]
    saved *= not shared and 2 * sum(x.spec.nbytes for x in saved) < wholes[-1].spec.nbytes
    if not relocation.move([copy for copy in copies if copy.inputs[0] not in saved], members):
        return {}
    inputs = [*wholes[:shared], first.inputs[shared], *wholes[shared:-1]]
    gemm = Instruction(MATMUL, first.attrs, tuple(inputs), wholes[-1:])
    out = [nests.copying(*copy.operands[::-1]) for copy in copies if copy.inputs[0] in saved]
    return {i: [] for i in members} | {at: [gemm, *out]}


def _is_mergeable(step: Instruction) -> bool:
    is_matrix = step.op is MATMUL and step.outputs[0].spec.ndim == 2
    return is_matrix and nests.backend_for(step).has_loop_nests


def _merge_on(program: Program, shared: int) -> Program:
    sharing: dict[Hashable, list[int]] = defaultdict(list)
    for at, step in enumerate(program.instructions):
        if _is_mergeable(step):
            sharing[step.attrs, len(step.inputs), step.inputs[shared]].append(at)
    relocation, edits, used = Relocation(program), Edits(), set[Hashable]()
    for members in sharing.values():
        storages = {x.storage for at in members for x in program.instructions[at].operands}
        is_wanted = 1 < len(members) <= MAX_MERGED and used.isdisjoint(storages)
        # Backward meets the layers in reverse, and its order should be that of the weights.
        if is_wanted and (merged := _merged(relocation, members[:: -1 if shared else 1], shared)):
            edits |= merged
            used |= storages
    return edited(program, {at: [step] for at, step in relocation.edits.items()} | edits)


def _sum_reached(group: FusionGroup, k: int) -> int | None:
    """Return the last register to which input number `k` is only added."""
    loads = [i for i, step in enumerate(group.steps) if step.fn == "load" and step.args == (k,)]
    register = loads[0]
    while register not in group.results:
        users = [
            i for i, s in enumerate(group.steps) if s.fn != "load" for a in s.args if a == register
        ]
        fn, dtype, _ = group.steps[users[0]]
        if len(users) > 1 or fn not in ("add", "cast") or not dtype.is_floating_point:
            break
        register = users[0]
    return register if len(loads) == 1 else None


def _side_by_side(parts: Sequence[Ref], axis: int) -> Ref | None:
    """Return the matrix whose consecutive slices these are, if they are."""
    first, sizes = parts[0], [ref.spec.shape[axis] for ref in parts]
    step = first.spec.strides[axis] * first.spec.dtype.itemsize
    for ref, start in zip(parts, accumulate(sizes, initial=0)):
        is_next = ref.storage is first.storage and ref.offset == first.offset + start * step
        if not is_next or ref.spec.strides != first.spec.strides:
            return None
    shape = [*first.spec.shape]
    shape[axis] = sum(sizes)
    return first._replace(spec=first.spec.but(shape=tuple(shape)))


def _merge_sums(program: Program, older: Collection[Storage]) -> Program:
    """Make one product of those that are only added up, as are the gradients of a shared input.

    Their operands must lie in the new concatenations, whose parts are written before they are read.
    """
    edits: Edits = {}
    for at, step in enumerate(program.instructions):
        group = step.attrs.group if step.op is LOOP else step.attrs if step.op is MAP else None
        terms: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        for k, ref in enumerate(step.inputs) if group and len(step.inputs) == group.inputs else ():
            if group and program.sole_reader(ref) == at:
                gemm = program.instructions[i := program.writers[ref.storage][0]]
                if _is_mergeable(gemm) and gemm.attrs == PLAIN and len(gemm.inputs) == 2:
                    terms[_sum_reached(group, k) or -k, ref[1:], gemm.inputs[0].storage].append(
                        (i, k)
                    )
        inputs = list(step.inputs)
        for pairs in (pairs for pairs in terms.values() if len(pairs) > 1):
            pairs.sort(key=lambda pair: program.instructions[pair[0]].inputs[0].offset)
            gemms, last = [program.instructions[i] for i, _ in pairs], max(pairs)
            a, b = (_side_by_side([gemm.inputs[k] for gemm in gemms], 1 - k) for k in (0, 1))
            if a and b and a.storage not in older and b.storage not in older:
                merged = Instruction(MATMUL, PLAIN, (a, b), program.instructions[last[0]].outputs)
                for _, k in set(pairs) - {last}:
                    inputs[k] = nests.number(0, a.spec.device)
                edits |= {i: [] for i, _ in pairs} | {last[0]: [merged]}
                edits[at] = [step._replace(inputs=tuple(inputs))]
    return edited(program, edits)


def merge_gemms(program: Program) -> Program:
    if sum(map(_is_mergeable, program.instructions)) < 2:
        return program
    older = {ref.storage for step in program.instructions for ref in step.operands}
    return _merge_sums(_merge_on(_merge_on(program, 0), 1), older)
