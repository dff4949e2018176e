"""The trace of a scan's step, on placeholders for the carry and for a row of each sequence."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from nnframe._utils.pytree import (
    children,
    tree_leaves,
    tree_map_only,
    tree_structure,
    tree_unflatten,
    with_children,
)
from nnframe.compiler.dry_run import DryRun
from nnframe.compiler.ir import Ref, Symbolic
from nnframe.compiler.passes.patterns import renamed
from nnframe.compiler.recorder import Trace, active_trace
from nnframe.compiler.scan.python_state import python_state
from nnframe.compiler.scan.step import Step
from nnframe.core import settings
from nnframe.core.dispatch import allocate
from nnframe.core.modes import thread, using
from nnframe.core.node import Edge, next_serial
from nnframe.core.runtime.plan import Plan
from nnframe.core.spec import ALIGNMENT, Spec
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import DTypeError, ShapeError, TraceError
from nnframe.nn.modules.module import Module

MAX_CELLS = 64


def _stateful(what: str) -> TraceError:
    return TraceError(
        f"scan: the step {what}, but its Python does not run for each element. Put what changes in "
        "the carry, as a tensor, and return what is collected as y."
    )


class StepTrace(DryRun):
    """The trace of one step. It may use the tensors of an enclosing trace."""

    def __init__(self) -> None:
        super().__init__()
        self.around, self.began = active_trace(), next_serial()
        self.takes_plans = self.around is None

    def check_own(self, tensors: Sequence[Tensor]) -> None:
        others = [x for x in tensors if type(x._storage) is Symbolic and not self.owns(x._storage)]
        if others:
            (self.around or Trace()).check_own(others)

    def enters(self, module: Module) -> None:
        super().enters(module)
        if self.around:
            self.around.enters(module)

    def deposits(self, tensor: Tensor) -> None:
        if tensor._grad is None and not self.owns(tensor._storage):  # the steps add to zeros
            with using(without=self, grad=False):
                tensor.grad = allocate(tensor._spec.like()).zero_()

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        outside = not self.owns(outputs[0]._storage)
        if outside and thread.grad and any(x.requires_grad for x in (*inputs, *outputs)):
            raise TraceError(
                "scan: the step writes to a tensor from outside it, and gradients could not follow "
                "that. Put the tensor in the carry, or return the value as part of y."
            )
        # A cached call gives any tensor that has the right address.
        inputs = [wrap(x._storage, spec, x._offset) for x, spec in zip(inputs, plan.call.inputs)]
        super().launch(plan, inputs, outputs)

    def run(self, fn: Callable[..., Any], *args: Any) -> Any:
        with self.watching() as changed:
            result = fn(*args)
        if changed:
            raise _stateful(f"changes {changed[0]}")
        return result

    def whole(self, like: Spec) -> Tensor:
        """Return a placeholder for a tensor that has the same address in every step."""
        spec = like.new(like.shape)
        return wrap(self.allocate(spec), spec)

    def row(self, like: Spec) -> Tensor:
        """Return a placeholder for the current row of a stack of such tensors."""
        spec = like.new(like.shape)
        return wrap(self.allocate(spec), spec.but(aligned=not spec.nbytes % ALIGNMENT))

    def reached(self, outputs: Iterable[Tensor]) -> list[Edge]:
        """Return the edges that the outputs' gradients reach, up to the first outside the step."""
        seen: dict[Edge, None] = {}
        stack = [x._current_edge() for x in outputs]
        while stack:
            if (edge := stack.pop()) and edge not in seen:
                seen[edge] = None
                stack += edge[0].edges if edge[0].serial > self.began else ()
        return list(seen)


def _tracked(x: Tensor, wanted: bool) -> Tensor:
    return x.detach().requires_grad_(wanted and thread.grad and x.dtype.is_inexact)


def in_order_of(model: Any, tree: Any) -> Any:
    """Return the tree with its dicts' keys in the model's order, where they have the same."""
    wanted, own = children(model), children(tree)
    if (
        wanted is None
        or own is None
        or type(model) is not type(tree)
        or own.keys() != wanted.keys()
    ):
        return tree
    return with_children(model, [in_order_of(x, own[key]) for key, x in wanted.items()])


def checked_result(result: Any, carry: Any) -> tuple[Any, Any]:
    """Return the next carry and y."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise DTypeError(
            f"scan: the step must return a pair (carry, y), not {type(result).__name__}. "
            "y may be None."
        )
    following = in_order_of(carry, result[0])
    old, new = (
        tree_map_only(Tensor, lambda x: f"{x._spec} on {x.device}", tree)
        for tree in (carry, following)
    )
    if repr(old) != repr(new):
        raise ShapeError(
            f"scan: the step gets the carry {old} but returns {new}. They must have the same "
            "structure, shapes and dtypes, and what changes must be a tensor."
        )
    return following, result[1]


class Traced:
    """One call of the step on placeholders, which ends by storing the next carry and y.

    Its storages are numbered as they appear, so calls that do the same have the same `outline`.
    """

    def __init__(self, fn: Callable[..., Any], carry: Any, xs: Any) -> None:
        self.trace, sequences = StepTrace(), tree_leaves(xs, Tensor)
        self.states = [self.trace.whole(x._spec) for x in tree_leaves(carry, Tensor)]
        self.rows = [self.trace.row(x._spec.new(x.shape[1:])) for x in sequences]
        with self.trace.recording(thread.grad):
            states = [_tracked(x, True) for x in self.states]
            rows = [_tracked(row, x.requires_grad) for row, x in zip(self.rows, sequences)]
            self.given, copies = states + rows, [x.clone() for x in states] + rows
            arguments = tree_unflatten(copies, tree_structure((carry, xs), Tensor))
            following, y = checked_result(self.trace.run(fn, *arguments), carry)
            self.ys, self.y_structure = tree_leaves(y, Tensor), tree_structure(y, Tensor)
            self.results = tree_leaves(following, Tensor) + self.ys
            self.y_rows = [self.trace.row(y._spec) for y in self.ys]
            with using(grad=False):
                for target, value in zip(self.states + self.y_rows, self.results):
                    target.copy_(value)
        self.instructions = self.trace.instructions
        self.numbers = {x._storage: i for i, x in enumerate(self.states + self.rows + self.y_rows)}
        steps = tuple([(*x[:2], *map(self._numbered, x.operands)) for x in self.instructions])
        self.outline = steps, tuple([(s.nbytes, self.trace.owns(s)) for s in self.numbers])

    def _numbered(self, x: Ref) -> tuple[int, int, Spec]:
        if x.spec.immediate:
            return x.storage.resident_address, x.offset, x.spec
        return self.numbers.setdefault(x.storage, len(self.numbers)), x.offset, x.spec

    def found(self) -> list[Storage | bytes]:
        """Return the tensors that the step has found by itself, or the values of its constants."""
        return [s.literal or s for s in self.numbers if not self.trace.owns(s)]

    def equals(self, other: Traced) -> bool:
        return self.outline == other.outline and self.found() == other.found()


class Cell:
    """What all traces with one outline share. Their storage number i is its `storages[i]`."""

    def __init__(self, traced: Traced) -> None:
        self.storages: list[Storage] = [Symbolic(storage.nbytes) for storage in traced.numbers]
        self.forward = Step([renamed(step, self.names(traced)) for step in traced.instructions])
        self.gradients: dict[Hashable, Any] = {}  # backward steps, by the structure of the tape
        self.checked: set[object] = set()  # the code that has done the same when called again

    def names(self, traced: Traced) -> dict[Storage, Storage]:
        return dict(zip(traced.numbers, self.storages))


_cells: dict[Hashable, Cell] = {}
settings.listeners.append(_cells.clear)


def trace_step(
    fn: Callable[..., Any], carry: Any, xs: Any, users: Callable[..., Any]
) -> tuple[Traced, Cell]:
    """Trace a step that wraps the `users` one. If it is new, or has changed something in Python,
    trace it again: filling a cache is fine, but keeping state is not."""
    before, traced = python_state(users), Traced(fn, carry, xs)
    cell, state = _cells.pop(traced.outline, None), python_state(users)
    key = getattr(users, "__code__", type(users)), *[x for x in traced.found() if type(x) is bytes]
    if cell is None or key not in cell.checked or state != before:
        first, traced = traced, Traced(fn, carry, xs)
        for name, value in python_state(users).items():
            if state.get(name) != value != before.get(name) != state.get(name):
                raise _stateful(f"changes {name}")
        if not traced.equals(first):
            raise _stateful("did other things when it was called again")
        cell = cell or Cell(traced)
        cell.checked = {key} if len(cell.checked) >= MAX_CELLS else cell.checked | {key}
    _cells[traced.outline] = cell
    if len(_cells) > MAX_CELLS:
        _cells.pop(next(iter(_cells)), None)
    return traced, cell
