"""The text that `explain()` prints for a compiled program."""

from __future__ import annotations

from collections.abc import Iterator

from nnframe.compiler.capture.cache import ProgramCache
from nnframe.compiler.capture.program import CompiledSegment
from nnframe.compiler.ir import Instruction, Program, Ref
from nnframe.compiler.loop import REPEAT
from nnframe.compiler.passes.pipeline import PASSES
from nnframe.core.fusion_group import FusionGroup
from nnframe.core.loop_nest import LOOP
from nnframe.core.modes import LaunchEvent
from nnframe.core.op import MAP
from nnframe.core.storage import Storage
from nnframe.ops.compiler_ops import CLAMPED_NORM, EPILOGUE, GEMM_NEST, MAP_REDUCE
from nnframe.ops.reduce.linear_scan import SCAN_NEST
from nnframe.ops.reduce.reduction import REDUCE

LISTED = 6  # operands; an optimizer's launch has hundreds


def _functions(group: FusionGroup) -> str:
    return " ".join(step.fn for step in group.steps if step.fn != "load") or "copy"


def title(step: Instruction | LaunchEvent) -> str:
    if step.op is MAP:
        count = len(step.outputs) // len(step.attrs.results)
        return f"map[{_functions(step.attrs)}]" + f" x{count}" * (count > 1)
    if step.op is LOOP:
        return f"loop[{_functions(step.attrs.group)}]"
    if step.op is GEMM_NEST:
        return f"matmul+loop[{_functions(step.attrs.nest.group)}]"
    if step.op is SCAN_NEST:
        return f"scan[{_functions(step.attrs.group)}]"
    if step.op is REPEAT:
        return f"repeat[{step.attrs.body}] x{step.attrs.steps}"
    if step.op is EPILOGUE:
        parts = (name for name in ("add", "relu", "gate") if getattr(step.attrs, name))
        return "+".join([step.attrs.op.name, *parts])
    if step.op is CLAMPED_NORM:
        return f"{step.attrs.op.name}+clamp"
    if step.op is MAP_REDUCE:
        return f"sum[{_functions(step.attrs.group)}]"
    return step.attrs.kind if step.op is REDUCE else step.op.name


def listing(program: Program) -> list[str]:
    """Return a line for each instruction.

    A storage is named `in` if it existed before, `out` if it is a result, and `t` if it is a
    temporary.
    """
    numbers: dict[Storage, int] = {}

    def name(ref: Ref) -> str:
        storage = ref.storage
        if ref.spec.immediate:
            return repr(storage.owner)
        kind = "in" if storage in program.outer else "out" if storage in program.results else "t"
        return f"{kind}{numbers.setdefault(storage, len(numbers))}"

    def some(texts: list[str]) -> str:
        return ", ".join(texts[:LISTED]) + f", ... {len(texts) - LISTED} more" * (
            len(texts) > LISTED
        )

    lines = []
    for step in program.instructions:
        inputs = some([name(ref) for ref in step.inputs])
        outputs = some([f"{name(ref)}: {ref.spec}" for ref in step.outputs])
        lines.append(f"{outputs} = {title(step)}({inputs})")
    return lines


def describe(compiled: CompiledSegment, passes: bool) -> Iterator[str]:
    replay, program = compiled.replay, compiled.traced
    yield f"{len(program.instructions)} ops in {len(replay.kernels)} launches"
    for device, arena in replay.arenas.items():
        yield f"arena on {device}: {arena.nbytes / 2**20:.2f} MiB for {len(arena.keys)} temporaries"
    yield f"results: {sum(storage.nbytes for storage in program.results) / 2**20:.2f} MiB"
    for run_pass in PASSES if passes else ():
        yield f"before {run_pass.__name__}:"
        yield from (f"  {line}" for line in listing(program))
        program = run_pass(program)
    lines = listing(replay.program)
    for part in replay.parts:
        kernel = replay.kernels[part.start]
        split = f"{kernel.name} cannot be captured, and splits the program"
        how = "one call" if kernel.capturable else split
        yield f"on {replay.devices[part.start]}, {how}:"
        yield from (f"  {lines[i]}  # {replay.kernels[i].name}" for i in part)


def describe_call(name: str, cache: ProgramCache, passes: bool) -> Iterator[str]:
    """Yield the lines about each segment of a compiled function's last call."""
    if not cache.ran:
        yield f"{name} has launched nothing yet. Call it first."
        return
    breaks = sum(bool(cause) for _, _, cause, _ in cache.ran)
    count = len(cache.every_program())
    yield f"{name}: {count} program(s); the last call had {breaks} graph break(s)"
    for number, (program, steps, cause, line) in enumerate(cache.ran, 1):
        yield f"segment {number}:"
        if program is None:
            yield f"{steps} steps, one by one, until it has recurred enough to be worth compiling"
        else:
            yield from describe(program, passes)
        if cause:
            yield f"graph break at {line}: {cause}"
