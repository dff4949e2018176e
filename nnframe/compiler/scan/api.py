"""`nf.scan`: a user's step, traced once and looped over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from nnframe._utils.pytree import (
    tree_flatten,
    tree_leaves,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)
from nnframe.compiler.recorder import Trace
from nnframe.compiler.scan.backward import ScanBackward, Tape
from nnframe.compiler.scan.loop import found_by, repeat
from nnframe.compiler.scan.step import StepTrace, fixed, in_order, sliced, stack_for
from nnframe.core.dispatch import copy_in
from nnframe.core.modes import Deferral, ForwardMode, Recorder, thread, using
from nnframe.core.spec import row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError
from nnframe.ops.shape.join import stack


def _tracked(x: Tensor, wanted: bool) -> Tensor:
    return x.detach().requires_grad_(wanted and thread.grad and x.dtype.is_inexact)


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
        tree_map_only(Tensor, lambda x: f"{x._spec} on {x.device}", tree)
        for tree in (carry, result[0])
    )
    if repr(old) != repr(new):
        raise ShapeError(
            f"scan: the step gets the carry {old} but returns {new}. They must have the same "
            "structure, shapes and dtypes, and what changes must be a tensor."
        )
    return tree_leaves(result[0], Tensor), tree_leaves(result[1], Tensor)


class _Traced:
    """One call of the step on placeholders, which ends by storing the next carry and y."""

    def __init__(self, fn: Callable[..., Any], carry: Any, xs: Any) -> None:
        self.step, sequences = StepTrace(), tree_leaves(xs, Tensor)
        self.states = [self.step.whole(x._spec) for x in tree_leaves(carry, Tensor)]
        self.rows = [self.step.row(x._spec.new(x.shape[1:])) for x in sequences]
        with self.step.recording(thread.grad):
            states = [_tracked(x, True) for x in self.states]
            rows = [_tracked(row, x.requires_grad) for row, x in zip(self.rows, sequences)]
            self.given, copies = states + rows, [x.clone() for x in states] + rows
            result = self.step.run(fn, *tree_unflatten(copies, tree_structure((carry, xs), Tensor)))
            self.following, self.ys = _checked(result, carry)
            self.y_rows = [self.step.row(y._spec) for y in self.ys]
            self.y_structure = tree_structure(result[1], Tensor)
            with using(grad=False):
                for target, value in zip(self.states + self.y_rows, self.following + self.ys):
                    target.copy_(value)


def _must_unroll() -> bool:
    """Tell whether `vmap` or forward mode is active, which cannot look into a compiled loop."""
    return any(
        isinstance(mode, ForwardMode | Recorder) and not isinstance(mode, Trace | Deferral)
        for mode in thread.stack
    )


def _unrolled(fn: Callable[..., Any], carry: Any, xs: Any, steps: int) -> tuple[Any, Any]:
    def step(carry: Any, row: Callable[[Tensor], Tensor]) -> Any:
        result = fn(tree_map_only(Tensor, Tensor.clone, carry), tree_map_only(Tensor, row, xs))
        _checked(result, carry)
        return result

    if not steps:
        _, y = step(carry, lambda x: x.new_zeros(x.shape[1:]))
        return carry, tree_map_only(Tensor, lambda x: x.new_empty(0, *x.shape), y)
    rows = []
    for t in range(steps):
        carry, y = step(carry, itemgetter(t))
        rows.append(tree_leaves(y, Tensor))
    return carry, tree_unflatten(map(stack, zip(*rows)), tree_structure(y, Tensor))


def scan(fn: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """Run `carry, y = fn(carry, x)` along axis 0 of `xs`; return the last carry and the stacked y.

    Each of them may be tensors in tuples, lists and dicts. `fn` is only traced, on shapes alone,
    and compiles once whatever the length. Gradients also reach the tensors that it finds by itself.
    Under `vmap` and in forward mode, `fn` is called for each element.
    """
    (firsts, carry_structure), sequences = tree_flatten(carry, Tensor), tree_leaves(xs, Tensor)
    steps = _length(sequences)
    if _must_unroll():
        return _unrolled(fn, carry, xs, steps)
    rehearsal, traced = _Traced(fn, carry, xs), _Traced(fn, carry, xs)
    traced.step.check_repeats(rehearsal.step)
    step, states, following, ys = traced.step, traced.states, traced.following, traced.ys

    forward, node = step.instructions, None
    with using(grad=False):
        lasts = [copy_in(x, row_major) for x in firsts]
        stacks = [stack_for(y, steps) for y in ys]
        operands = sliced(traced.rows, list(map(in_order, sequences))) | found_by(forward, step)
    exits = [edge for edge in step.reached(following + ys) if edge[0].serial < step.began]
    if thread.grad and (exits or any(x.requires_grad for x in firsts + sequences)):
        tape = Tape(step, traced.given, following + ys, len(states), exits)
        node = ScanBackward(tape, firsts + sequences, steps)
        operands |= node.keep(forward, operands)
    repeat(forward, operands | fixed(states, lasts) | sliced(traced.y_rows, stacks), range(steps))
    if node:
        node.attach(lasts + stacks)
    return tree_unflatten(lasts, carry_structure), tree_unflatten(stacks, traced.y_structure)
