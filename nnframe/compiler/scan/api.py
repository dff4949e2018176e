"""`nf.scan`: a user's step, traced once and looped over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe._utils.pytree import (
    tree_flatten,
    tree_leaves,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)
from nnframe.compiler.capture.signature import signature
from nnframe.compiler.scan.backward import ScanBackward, Tape
from nnframe.compiler.scan.loop import found_by, repeat
from nnframe.compiler.scan.step import StepTrace, fixed, in_order, sliced, stack_for
from nnframe.core.dispatch import copy_in
from nnframe.core.modes import thread, using
from nnframe.core.spec import row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError


def _tracked(x: Tensor, wanted: bool) -> Tensor:
    return x.detach().requires_grad_(wanted and thread.grad and x.is_floating_point())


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
    if signature(old, []) != signature(new, []):
        raise ShapeError(
            f"scan: the step gets the carry {old} but returns {new}. They must have the same "
            "structure, shapes and dtypes, and what changes must be a tensor."
        )
    return tree_leaves(result[0], Tensor), tree_leaves(result[1], Tensor)


def scan(fn: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """Run `carry, y = fn(carry, x)` along axis 0 of `xs`; return the last carry and the stacked y.

    Each of them may be tensors in tuples, lists and dicts. `fn` is called once, on shapes alone,
    and compiles once whatever the length. Gradients also reach the tensors that it finds by itself.
    """
    (firsts, carry_structure), sequences = tree_flatten(carry, Tensor), tree_leaves(xs, Tensor)
    steps, step = _length(sequences), StepTrace()
    states = [step.whole(x._spec) for x in firsts]  # each step overwrites them
    rows = [step.row(x._spec.new(x.shape[1:])) for x in sequences]
    with step.recording(thread.grad):
        given = [_tracked(x, True) for x in states]
        given += [_tracked(row, x.requires_grad) for row, x in zip(rows, sequences)]
        copies = [x.clone() for x in given[: len(states)]] + given[len(states) :]
        result = step.run(fn, *tree_unflatten(copies, tree_structure((carry, xs), Tensor)))
        following, ys = _checked(result, carry)
        y_rows = [step.row(y._spec) for y in ys]
        with using(grad=False):
            for target, value in zip(states + y_rows, following + ys):
                target.copy_(value)

    forward, node = step.instructions, None
    with using(grad=False):
        lasts = [copy_in(x, row_major) for x in firsts]
        stacks = [stack_for(y, steps) for y in ys]
        operands = sliced(rows, list(map(in_order, sequences))) | found_by(forward, step)
    exits = [edge for edge in step.reached(following + ys) if edge[0].serial < step.began]
    if thread.grad and (exits or any(x.requires_grad for x in firsts + sequences)):
        tape = Tape(step, given, following + ys, len(states), exits)
        node = ScanBackward(tape, firsts + sequences, steps)
        operands |= node.keep(forward, operands)
    repeat(forward, operands | fixed(states, lasts) | sliced(y_rows, stacks), range(steps))
    if node:
        node.attach(lasts + stacks)
    y_structure = tree_structure(result[1], Tensor)
    return tree_unflatten(lasts, carry_structure), tree_unflatten(stacks, y_structure)
