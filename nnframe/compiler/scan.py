"""`nf.scan`: a user's step, traced once and looped over a sequence, forward and backward.

The carry lives in tensors that each step overwrites, and so does its gradient on the way back.
What the backward step reads of the forward one is stacked, a row for each step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe.autograd.engine import walk
from nnframe.compiler.loop import Operand, found_by, repeat
from nnframe.compiler.trees import rebuilt, signature, tensors_in
from nnframe.core import dtypes
from nnframe.core.dispatch import allocate
from nnframe.core.mode import mode, using
from nnframe.core.node import Edge, Node, next_serial
from nnframe.core.plan import Plan
from nnframe.core.spec import ALIGNMENT, Spec, dense, row_major
from nnframe.core.storage import Storage
from nnframe.core.tape import already_freed
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import AutogradError, DTypeError, ShapeError, TraceError
from nnframe.recorder.program import Instruction
from nnframe.recorder.trace import Trace, active_trace

ROW_ALIGNMENT = 256  # bytes


class _Step(Trace):
    """The trace of the user's function. It may use the tensors of a trace around it."""

    def __init__(self) -> None:
        super().__init__()
        self.around, self.began = active_trace(), next_serial()

    def check_own(self, tensors: Sequence[Tensor]) -> None:
        (self.around or Trace()).check_own([x for x in tensors if not self.owns(x._storage)])

    def enters(self, module: Any) -> None:
        if self.around:
            self.around.enters(module)

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        outside = not self.owns(outputs[0]._storage)
        if outside and mode.grad and any(x.requires_grad for x in (*inputs, *outputs)):
            raise TraceError(
                "scan: the step writes to a tensor from outside it, and gradients could not follow "
                "that. Put the tensor in the carry, or return the value as part of y."
            )
        super().launch(plan, inputs, outputs)

    def whole(self, like: Spec) -> Tensor:
        """A stand-in for a tensor that stays in its place."""
        spec = like.new(like.shape)
        return wrap(self.allocate(spec.nbytes), spec)

    def row(self, like: Spec) -> Tensor:
        """A stand-in for each row of a stack of such tensors."""
        spec = like.new(like.shape)
        return wrap(self.allocate(spec.nbytes), spec.but(aligned=not spec.nbytes % ALIGNMENT))

    def exits(self, outputs: Sequence[Tensor]) -> list[Edge]:
        """Where gradients from the outputs reach tensors that are older than the step."""
        seen: dict[Edge, None] = {}
        stack = [x._current_edge() for x in outputs]
        while stack:
            if (edge := stack.pop()) and edge not in seen:
                seen[edge] = None
                stack += edge[0].edges if edge[0].serial > self.began else ()
        return [edge for edge in seen if edge[0].serial < self.began]


def _fixed(stand_ins: Sequence[Tensor], tensors: Sequence[Tensor]) -> dict[Storage, Operand]:
    return {own._storage: Operand(x) for own, x in zip(stand_ins, tensors)}


def _sliced(rows: Sequence[Tensor], stacks: Sequence[Tensor]) -> dict[Storage, Operand]:
    return {row._storage: Operand(x, row._spec.nbytes) for row, x in zip(rows, stacks)}


def _in_order(x: Tensor) -> Tensor:
    return x if x._spec.aligned and x._spec.is_dense(row_major) else x._copy_in(row_major)


def _stack(like: Spec, steps: int) -> Tensor:
    return allocate(like.new((steps, *like.shape)))


def _tracked(x: Tensor, wanted: bool) -> Tensor:
    return x.detach().requires_grad_(wanted and mode.grad and x.is_floating_point())


def _length(sequences: Sequence[Tensor]) -> int:
    if not sequences:
        raise DTypeError("scan: xs must be a tensor, or tuples, lists or dicts that hold some.")
    if len({x.shape[:1] for x in sequences}) > 1 or not sequences[0].ndim:
        raise ShapeError(
            "scan: the tensors in xs need a first dim of one length, but their shapes are "
            f"{', '.join(str(tuple(x.shape)) for x in sequences)}."
        )
    return len(sequences[0])


def _checked(result: Any, carry: Any) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors of the next carry, and of y."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise DTypeError(
            f"scan: the step must return a pair (carry, y), not {type(result).__name__}. "
            "y may be None."
        )
    old, new = (
        rebuilt(tree, (f"{x._spec} on {x.device}" for x in tensors_in(tree)))
        for tree in (carry, result[0])
    )
    if signature(old, []) != signature(new, []):
        raise ShapeError(
            f"scan: the step gets the carry {old} but returns {new}. They must have the same "
            "structure, shapes and dtypes, and what changes must be a tensor."
        )
    return tensors_in(result[0]), tensors_in(result[1])


def scan(fn: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """Run `carry, y = fn(carry, x)` along axis 0 of `xs`; return the last carry and the stacked y.

    Each of them may be tensors in tuples, lists and dicts. `fn` is called once, on shapes alone,
    and compiles once whatever the length. Gradients also reach the tensors that it finds by itself.
    """
    firsts, sequences = tensors_in(carry), tensors_in(xs)
    steps, step = _length(sequences), _Step()
    states = [step.whole(x._spec) for x in firsts]
    rows = [step.row(x._spec.new(x.shape[1:])) for x in sequences]
    with step.recording(mode.grad):
        given = [_tracked(x, True) for x in states]
        given += [_tracked(row, x.requires_grad) for row, x in zip(rows, sequences)]
        copies = iter([x.clone() for x in given[: len(states)]] + given[len(states) :])
        result = fn(*rebuilt((carry, xs), copies))
        following, ys = _checked(result, carry)
        y_rows = [step.row(y._spec) for y in ys]
        with using(grad=False):
            for target, value in zip(states + y_rows, following + ys):
                target.copy_(value)
    forward, step.instructions = step.instructions, []

    with using(grad=False):
        lasts, stacks = (
            [x._copy_in(row_major) for x in firsts],
            [_stack(y._spec, steps) for y in ys],
        )
        operands = _sliced(rows, list(map(_in_order, sequences))) | found_by(forward, step)
    exits = step.exits(following + ys)
    node = None
    if mode.grad and (exits or any(x.requires_grad for x in firsts + sequences)):
        node = ScanBackward(step, given, following + ys, len(states), exits)
        operands |= node.keep(forward, operands, steps)
        node.edges = [*(x._current_edge() for x in firsts + sequences), *exits]
    repeat(forward, operands | _fixed(states, lasts) | _sliced(y_rows, stacks), range(steps))
    if node:
        node.attach(lasts + stacks)
    return rebuilt(carry, iter(lasts)), rebuilt(result[1], iter(stacks))


class ScanBackward(Node):
    """Its inputs are the first carry, xs, and what the step found."""

    def __init__(
        self,
        step: _Step,
        given: Sequence[Tensor],
        results: Sequence[Tensor],
        carried: int,
        exits: Sequence[Edge],
    ) -> None:
        """Go on with the trace, along its tape."""
        self.serial, self.step, self.carried = next_serial(), step, carried
        self.seeds = [
            (step.whole if i < carried else step.row)(x._spec) for i, x in enumerate(results)
        ]
        self.tracked = [x.requires_grad for x in results]
        targets = [*(x._edge for x in given), *exits]
        with step.recording(grad=False):
            pairs = zip(results, self.seeds)
            seeds = [(edge, seed.clone()) for x, seed in pairs if (edge := x._current_edge())]
            beyond = {node for node, _ in exits}
            found = walk(seeds, set(filter(None, targets)), False, False, beyond)
            self.sums: list[Tensor | None] = []  # for each input
            for i, edge in enumerate(targets):
                grad = found.get(edge) if edge else None
                if i < carried:
                    self.sums.append(self.seeds[i].copy_(0 if grad is None else grad))
                elif grad is None:
                    self.sums.append(None)
                elif i < len(given):
                    self.sums.append(step.row(grad._spec).copy_(grad))
                else:
                    self.sums.append(step.whole(grad._spec.like(grad.dtype.compute)).add_(grad))
        self.given = len(given)

    def keep(
        self, forward: Sequence[Instruction], operands: dict[Storage, Operand], steps: int
    ) -> dict[Storage, Operand]:
        """Note what the backward step reads, and make the stacks for the forward one's part."""
        backward, owns = self.step.instructions, self.step.owns
        written = {ref.storage for step in forward for ref in step.outputs}
        read = {ref.storage: ref.spec for step in backward for ref in step.inputs}
        stacks = {}
        for storage in (storage for storage in read if storage in written):
            if not owns(storage):
                raise TraceError(
                    f"scan: the step overwrites a {read[storage]} tensor from outside it that its "
                    "gradient needs. Put the tensor in the carry, or use a .clone() of it."
                )
            stride = -(-storage.nbytes // ROW_ALIGNMENT) * ROW_ALIGNMENT
            spec = dense((steps, stride), dtypes.uint8, read[storage].device)
            stacks[storage] = Operand(allocate(spec), stride)
        stacks |= {storage: operands[storage] for storage in stacks if storage in operands}
        known = operands | stacks | found_by(backward, self.step)
        self.saved: dict[Storage, Operand] | None = {s: known[s] for s in read if s in known}
        self.steps = steps
        return stacks

    def attach(self, outputs: Sequence[Tensor]) -> None:
        self.outputs, self.versions = [x._spec for x in outputs], self._versions()
        for i, (x, tracked) in enumerate(zip(outputs, self.tracked)):
            x._edge = (self, i) if tracked else None

    def _versions(self) -> list[int]:
        return [x.tensor._storage.version for x in (self.saved or {}).values()]

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        if self.saved is None:
            raise already_freed(self)
        if mode.grad:
            raise AutogradError("scan has no second derivative. Write the loop in Python for that.")
        if self.versions != self._versions():
            raise AutogradError(
                "a tensor that scan's backward needs was modified by an inplace operation after "
                "the forward pass. Write to a .clone() of it, or write after backward()."
            )
        carried = self.carried
        incoming = [
            allocate(spec).zero_()
            if g is None
            else g._copy_in(row_major)
            if i < carried
            else _in_order(g)
            for i, (g, spec) in enumerate(zip(grads, self.outputs))
        ]
        operands = self.saved | _fixed(self.seeds[:carried], incoming)
        operands |= _sliced(self.seeds[carried:], incoming[carried:])
        results: list[Tensor | None] = [*incoming[:carried]]
        for i, own in enumerate(self.sums[carried:], carried):
            if own is None:
                results.append(None)
            elif i < self.given:
                results.append(stack := _stack(own._spec, self.steps))
                operands |= _sliced([own], [stack])
            else:
                results.append(total := allocate(own._spec).zero_())
                operands |= _fixed([own], [total])
        repeat(self.step.instructions, operands, range(self.steps)[::-1])
        return results

    def release(self) -> None:
        self.saved = None
