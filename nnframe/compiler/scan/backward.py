"""A scan's node on the tape: the step's backward pass, looped the other way.

The carry's gradient lives in tensors that each step overwrites. What the backward step reads of the
forward one is stacked, a row for each step. With checkpoints, those stacks hold one segment of the
steps at a time, and backward fills them again from the carry at its start.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from nnframe.compiler.ir import Program
from nnframe.compiler.recorder import Trace
from nnframe.compiler.scan.distribution import varying_storages
from nnframe.compiler.scan.gradient import BackwardStep, StepTape
from nnframe.compiler.scan.schedule import padded
from nnframe.compiler.scan.step import Operand, Operands, Step, in_order, sliced, stack_for
from nnframe.core.dispatch import allocate, copy_in
from nnframe.core.modes import Deferral, ForwardMode, Recorder, thread
from nnframe.core.node import Node
from nnframe.core.scope import origin_of
from nnframe.core.spec import row_major
from nnframe.core.storage import Storage
from nnframe.core.tape import already_freed
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError, TraceError

Grads = list[Tensor | None]


def must_unroll() -> bool:
    """Tell whether `vmap` or forward mode is active."""
    return any(
        isinstance(mode, ForwardMode | Recorder) and not isinstance(mode, Trace | Deferral)
        for mode in thread.stack
    )


def modified() -> AutogradError:
    return AutogradError(
        "a tensor that scan's backward needs was modified by an inplace operation after the "
        "forward pass. Write to a .clone() of it, or write after backward()."
    )


def stack_strides(step: Step, operands: Operands, read: Iterable[Storage]) -> dict[Storage, int]:
    """Return the stride of each value that is `read`: 0 if all steps have the same."""
    program = Program(step.instructions, frozenset(operands), frozenset())
    varying = varying_storages(program, [s for s, x in operands.items() if x.stride])
    needed = [s for s in read if s in step.written]
    for storage in needed:
        if storage in operands and not operands[storage].stride:
            raise TraceError(
                f"scan: the step overwrites a {step.written[storage]} tensor from outside it that "
                "its gradient needs. Put the tensor in the carry, or use a .clone() of it."
            )
    return {s: padded(s.nbytes) * (s in varying) for s in needed if s not in operands}


def new_stacks(step: Step, strides: dict[Storage, int], times: range) -> Operands:
    stacks = {}
    for storage, stride in strides.items():
        spec = step.written[storage]
        count = (stride * len(times) or storage.nbytes) // spec.dtype.itemsize
        stacks[storage] = Operand(allocate(spec.new((count,))), stride).at(-_start(times))
    return stacks


class ScanBackward(Node):
    """Its inputs are the first carry, xs, and the tape's exits.

    `unrolled` gives the gradients that the loop cannot: taped, batched or sparse ones.
    """

    def __init__(
        self, tape: StepTape, inputs: Sequence[Tensor], unrolled: Callable[[Grads], Grads]
    ) -> None:
        super().__init__([*(x._current_edge() for x in inputs), *tape.exits], ())
        self.origin, self.unrolled = origin_of("scan"), unrolled
        self.tape: StepTape | None = tape
        self.forward = tape.cell.forward
        self.tracked = {i for i, x in enumerate(tape.traced.results) if x.requires_grad}
        self.whole = tape.backward_step(self.tracked)

    def _new_stacks(self, times: range) -> Operands:
        return new_stacks(self.forward, self.whole.stacks or {}, times)

    def run(self, operands: Operands, ys: Operands, times: range, segment: int) -> None:
        """Run the forward loop, and keep what backward needs."""
        if self.whole.stacks is None:
            self.whole.stacks = stack_strides(self.forward, operands | ys, self.whole.step.read)
        self.segments: list[tuple[range, Operands]] = []  # with the state at their start
        if not segment or segment >= len(times):
            operands = operands | self._new_stacks(times)
            self.forward.repeat(operands | ys, times)
            self.saved = {s: x for s, x in operands.items() if s in self.whole.step.read}
        else:
            state = {s: x for s, x in operands.items() if s in self.forward.written}
            for start in range(0, len(times), segment):
                self.segments.append((times[start : start + segment], _copies(state)))
                self.forward.repeat(operands | ys, self.segments[-1][0])
            self.saved = {s: x for s, x in operands.items() if s not in state}
        self.times, self.versions = times, self._versions()

    def attach(self, outputs: Sequence[Tensor]) -> None:
        self.outputs = [x._spec for x in outputs]
        for i in self.tracked:
            outputs[i]._edge = (self, i)

    def _versions(self) -> list[int]:
        return [x.tensor._storage.version for x in self.saved.values()]

    def _saved_by_segment(self) -> Iterator[tuple[range, Operands]]:
        if not self.segments:
            yield self.times, self.saved
        for times, state in reversed(self.segments):
            # The rows are copied, or a compiler would find the first results, and keep them all.
            start = _start(times)
            rows = {
                s: sliced(x.tensor[start : start + len(times)].clone()).at(-start)
                for s, x in self.saved.items()
                if x.stride
            }
            operands = self.saved | rows | _copies(state) | self._new_stacks(times)
            self.forward.repeat(operands, times)
            yield times, operands

    def backward(self, grads: Grads, needs: tuple[bool, ...]) -> Grads:
        if (tape := self.tape) is None:
            raise already_freed(self)
        if self.versions != self._versions():
            raise modified()
        if thread.grad or must_unroll() or self.whole.is_sparse:
            return self.unrolled(grads)
        seeds = {
            i: copy_in(g, row_major) if i < tape.carried else in_order(g)
            for i, g in enumerate(grads)
            if g is not None
        }
        live, sums = set(seeds), dict[int, Tensor]()
        of_ys = {i for i in live if i >= tape.carried}
        for forward_times, saved in self._saved_by_segment():
            times = forward_times[::-1]
            while times and live:  # in runs of steps in which the same results have a gradient
                back = tape.backward_step(live := tape.with_sources(live))
                count = len(times) if tape.with_sources(of_ys | back.reached) == live else 1
                own = self._gradients(tape, back, seeds, sums, count == len(self.times))
                back.step.repeat(saved | back.found | own, times[:count])
                live, times = of_ys | back.reached, times[count:]
        if not self.times:
            back = tape.backward_step(live)
            self._gradients(tape, back, seeds, sums, True)
            live |= back.reached
        firsts = {i: seeds[i] for i in live if i < tape.carried}
        return [(firsts | sums).get(i) for i in range(len(needs))]

    def _gradients(
        self,
        tape: StepTape,
        back: BackwardStep,
        seeds: dict[int, Tensor],
        sums: dict[int, Tensor],
        fills_rows: bool,
    ) -> Operands:
        """Return a backward step's seeds and sums, and make those that do not exist yet."""
        operands = {}
        for i, (storage, spec) in back.seeds.items():
            if i not in seeds:
                seeds[i] = allocate(spec).zero_()
            operands[storage] = Operand(seeds[i]) if i < tape.carried else sliced(seeds[i])
        for i, (storage, spec) in back.sums.items():
            is_row = i < len(tape.traced.given)
            if i not in sums:
                sums[i] = stack_for(spec, len(self.times)) if is_row else allocate(spec)
                if not (is_row and fills_rows):
                    sums[i].zero_()
            operands[storage] = sliced(sums[i]) if is_row else Operand(sums[i])
        return operands

    def release(self) -> None:
        self.tape = None
        del self.saved, self.segments, self.whole, self.unrolled


def _start(times: range) -> int:
    return min(times[0], times[-1]) if times else 0


def _copies(operands: Operands) -> Operands:
    return {s: x._replace(tensor=x.tensor.clone()) for s, x in operands.items()}
