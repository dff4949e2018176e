"""`nf.scan`: a user's step, traced once and looped over a sequence."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnframe._utils.pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from nnframe.compiler.scan.backward import ScanBackward, must_unroll
from nnframe.compiler.scan.gradient import StepTape
from nnframe.compiler.scan.step import Operand, in_order, sliced, stack_for, whole
from nnframe.compiler.scan.tracing import checked_result, trace_step
from nnframe.compiler.scan.unrolled import Rerun, unroll
from nnframe.core.dispatch import copy_in
from nnframe.core.modes import thread, using
from nnframe.core.spec import row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.nn.utils.rnn import checked_lengths
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where

StepFunction = Callable[[Any, Any], tuple[Any, Any]]


def _length(sequences: Sequence[Tensor]) -> int:
    if not sequences:
        raise DTypeError("scan: xs must be a tensor, or tuples, lists or dicts that hold some.")
    if len({x.shape[:1] for x in sequences}) > 1 or not sequences[0].ndim:
        raise ShapeError(
            "scan: the tensors in xs need a first dim of one length, but their shapes are "
            f"{', '.join(str(tuple(x.shape)) for x in sequences)}."
        )
    return len(sequences[0])


def _where(active: Tensor, x: Tensor, other: Tensor | int) -> Tensor:
    if x.shape[: active.ndim] != active.shape:
        raise ShapeError(
            f"scan: with lengths, the step's tensors need a first dim of {active.shape[-1]} "
            f"sequences, but one has the shape {tuple(x.shape[active.ndim - 1 :])}."
        )
    chosen = active.view(*active.shape, *[1] * (x.ndim - active.ndim))
    return where(chosen, x, x.new_zeros(()) if isinstance(other, int) else other)


def _ragged(xs: Any, lengths: Any) -> tuple[Tensor, Any]:
    """Return which elements count, and xs with a real one in place of all padding.

    So no NaN that the step might make of the padding can reach a gradient.
    """
    first = tree_leaves(xs, Tensor)[0]
    if first.ndim < 2:
        raise ShapeError(
            f"scan: with lengths, xs is (steps, batch, ...), not {tuple(first.shape)}."
        )
    lengths = checked_lengths("scan", lengths, first)
    active = iota(len(first), first.device).unsqueeze(1) < lengths

    def filled(x: Tensor) -> Tensor:
        fits = x.shape[:2] == active.shape and active.numel()
        return _where(
            active, x, x.detach()[:1].index_select(1, lengths.argmax().view(1)) if fits else 0
        )

    return active, tree_map_only(Tensor, filled, xs)


def _masked_step(fn: StepFunction, carry: Any, row: tuple[Tensor, Any]) -> tuple[Any, Any]:
    (active, x), (old, structure) = row, tree_flatten(carry, Tensor)
    following, y = checked_result(fn(tree_map_only(Tensor, Tensor.clone, carry), x), carry)
    kept = map(partial(_where, active), tree_leaves(following, Tensor), old)
    return tree_unflatten(kept, structure), tree_map_only(Tensor, lambda y: _where(active, y, 0), y)


def scan(
    fn: StepFunction,
    carry: Any,
    xs: Any,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    reverse: bool = False,
    checkpoint: bool | int = False,
) -> tuple[Any, Any]:
    """Run `carry, y = fn(carry, x)` along axis 0 of `xs`; return the last carry and the stacked y.

    Each of them may be tensors in tuples, lists and dicts. `fn` is only traced, on shapes alone.
    Gradients also reach the tensors that it finds by itself. Past its entry in `lengths`, a
    sequence keeps its carry and its y is zero. With `checkpoint`, backward computes the steps
    again, so many at a time, or for True about the square root of their number.
    """
    steps = _length(tree_leaves(xs, Tensor))
    if not isinstance(checkpoint, int) or checkpoint < 0:
        raise ArgumentError(f"scan: checkpoint is a bool or a number of steps, not {checkpoint!r}.")
    times, users = range(steps)[:: -1 if reverse else 1], fn
    if lengths is not None:
        fn, xs = partial(_masked_step, fn), _ragged(xs, lengths)
    if must_unroll():
        return unroll(fn, carry, xs, times)

    (firsts, carry_structure), sequences = tree_flatten(carry, Tensor), tree_leaves(xs, Tensor)
    traced, cell = trace_step(fn, carry, xs, users)
    with using(grad=False):
        lasts = [copy_in(x, row_major) for x in firsts]
        stacks = [stack_for(y._spec, steps) for y in traced.ys]
        given = [*map(Operand, lasts), *[sliced(in_order(x)) for x in sequences]]
    found = {
        own: whole(storage, cell.forward.specs[own].device)
        for storage, own in cell.names(traced).items()
        if not traced.trace.owns(storage)
    }
    operands = dict(zip(cell.storages, given)) | found
    ys = dict(zip(cell.storages[len(given) :], map(sliced, stacks)))
    tape = StepTape(traced, cell)
    if thread.grad and (tape.exits or any(x.requires_grad for x in firsts + sequences)):
        node = ScanBackward(tape, firsts + sequences, Rerun(fn, (carry, xs), times, tape, found))
        with using(grad=False):
            node.run(operands, ys, times, math.isqrt(steps) if checkpoint is True else checkpoint)
        node.attach(lasts + stacks)
    else:
        cell.forward.repeat(operands | ys, times)
    return tree_unflatten(lasts, carry_structure), tree_unflatten(stacks, traced.y_structure)
