"""Tracing: a user's function runs once on shapes alone, and its side effects are undone."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from nnframe._utils.pytree import (
    children,
    tree_containers,
    tree_leaves,
    tree_structure,
    tree_unflatten,
)
from nnframe.compiler.capture.aliases import Aliases
from nnframe.compiler.capture.guards import Guards
from nnframe.compiler.capture.places import ABSENT, Place, attribute
from nnframe.compiler.capture.survey import Survey, warn_of_randomness
from nnframe.compiler.ir import Instruction, Symbolic
from nnframe.compiler.origins import Origins
from nnframe.compiler.recorder import Trace
from nnframe.core import edits
from nnframe.core.modes import thread
from nnframe.core.node import next_serial
from nnframe.core.scope import current_origin
from nnframe.core.tensor import Tensor
from nnframe.errors import TraceError
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.sparse.coo import Form, form_of, from_parts, parts_of

Inputs = dict[Hashable, Place]  # places whose tensors are passed like arguments
Owner = Tensor | int  # of a gradient: a tensor that the function found, or which one it was given


def can_be_input(value: Any) -> bool:
    tensors = tree_leaves(value, Tensor)
    return bool(tensors) and not any(isinstance(x, Parameter) for x in tensors)


def unrepeatable(what: str) -> TraceError:
    return TraceError(
        f"compile: the function changes {what}, and a replay would not. Change it outside the "
        "function, as with a learning rate, or keep it in a tensor made before the first call."
    )


class NewOptimizerState(Exception):
    """A user's optimizer makes its state in this step, which therefore cannot be replayed."""


def _outside_randomness() -> Any:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2]


class GuardedTrace(Trace):
    """A trace that also guards on the Python values which the user's function reads."""

    def __init__(self, inputs: Collection[Hashable]) -> None:
        super().__init__()
        self.guards, self.began = Guards(inputs), next_serial()
        self.survey = Survey(self.guards)

    def enters(self, module: Module) -> None:
        if id(module) not in self.guards.modules:
            for name, part in module.named_modules(prefix=type(module).__name__):
                self.guards.watch_module(name, part)

    @contextmanager
    def watching(self, function: Any, args: Any, survey: bool = True) -> Iterator[None]:
        """Record the user's code, and afterwards set back all the Python values that it changed."""
        self.survey.adopt(getattr(function, "__module__", None))
        for value in (function, *tree_leaves(args)):
            self.survey.reach(getattr(value, "__name__", type(value).__name__), value)
        if isinstance(function, partial):
            self.survey.old |= {id(x): x for x in tree_leaves((function.args, function.keywords))}
        randomness = _outside_randomness()
        try:
            with self.recording(thread.grad), self.survey.active() if survey else nullcontext():
                yield
        finally:
            for place, value in self.guards.changes():
                place.set(value)
            edits.note()
        if _outside_randomness() != randomness:
            warn_of_randomness()


class Tracing(GuardedTrace):
    """The trace of `nf.compile`, which also notes side effects for a replay to repeat."""

    def __init__(self, inputs: Inputs, given: Sequence[Tensor]) -> None:
        super().__init__(set(inputs))
        self.inputs = dict(inputs)
        self.lines: list[str] = []  # where each instruction came from
        self.origins = Origins()
        self.real, self.tensors = list(given), self.stand_ins(given)
        for stand_in, x in zip(self.tensors, given):
            stand_in.requires_grad_(x.requires_grad)._grad = x._grad
        self.read_grads: list[tuple[Owner, Form]] = []
        self._set_grads: dict[int, tuple[Owner, Tensor]] = {}
        self._old_grads: dict[int, tuple[Tensor, Tensor | None]] = {}
        self._flags: set[Hashable] = set()  # the places of requires_grad that the function sets
        self._optimizers: list[Callable[[], Any]] = []

    def add(self, instruction: Instruction) -> None:
        super().add(instruction)
        self.lines.append((origin := current_origin()).line)
        self.origins.note(instruction, origin)

    def before_replay(self, prepare: Callable[[], Any]) -> None:
        self._optimizers.append(prepare)

    def owner(self, tensor: Tensor) -> Owner | None:
        """Return how a replay finds the tensor, or None if the function made it."""
        if isinstance(tensor._storage, Symbolic):
            return next((i for i, x in enumerate(self.tensors) if x is tensor), None)
        is_new = tensor._edge is not None and tensor._edge[0].serial > self.began
        return None if is_new and not isinstance(tensor, Parameter) else tensor

    def touches_grad(self, tensor: Tensor, sets: bool) -> None:
        if (owner := self.owner(tensor)) is None:
            return
        if sets and isinstance(owner, int) and not self.real[owner].is_leaf:
            raise TraceError(
                "backward reached an argument that was computed outside the compiled function, and "
                "cannot go on from there. Pass it as .detach(), or call backward outside."
            )
        if id(tensor) not in self._old_grads:
            self._old_grads[id(tensor)] = (tensor, held := tensor._grad)
            if not sets:
                self.read_grads.append((owner, form := form_of(held)))
                tensor._grad = from_parts(form, iter(self.stand_ins(parts_of(held))))
        if sets:
            self._set_grads[id(tensor)] = (owner, tensor)

    def sets_requires_grad(self, tensor: Tensor) -> None:
        if isinstance(tensor, Parameter) and self.owner(tensor) is not None:
            self.guards.watch(place := attribute("requires_grad", tensor, "requires_grad"))
            self._flags.add(place.key)

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        """Trace one call. `result` and what `_collect` sets say what a replay must do."""
        held = [(place, place.get()) for place in self.inputs.values()]
        structure = tree_structure((args, kwargs, [value for _, value in held]), Tensor)
        *call, passed = tree_unflatten(self.tensors, structure)
        before = [
            (container, dict(children(container) or {})) for container in tree_containers(call)
        ]
        try:
            for (place, _), value in zip(held, passed):
                place.set(value)
            with self.watching(function, call):
                self.result = function(*call[0], **call[1])
                self._collect(before)
        finally:
            for place, value in held:
                place.set(value)
            for tensor, grad in self._old_grads.values():
                tensor._grad = grad
        self.guards.conditions = [(check, check()) for check in dict.fromkeys(self._optimizers)]

    def _collect(self, before: Sequence[tuple[Any, dict[Any, Any]]]) -> None:
        self.grads = [(owner, tensor._grad) for owner, tensor in self._set_grads.values()]
        self.stores = [(place, place.get()) for place in self.inputs.values()]
        self.new_inputs: Inputs = {}
        self._sort_changes()

        pairs = list(enumerate(zip(self.tensors, self.real)))
        if any(x._spec is not real._spec for _, (x, real) in pairs):
            raise unrepeatable("the shape of an argument")
        self.thawed = [
            i for i, (x, real) in pairs if x.is_leaf and x.requires_grad > real.requires_grad
        ]

        self.entries: list[tuple[int, Any, Any]] = []  # which container among the arguments, where
        for i, (container, old) in enumerate(before):
            new = children(container) or {}
            if old.keys() - new.keys() or (isinstance(container, list) and len(new) > len(old)):
                raise unrepeatable(f"the length of a {type(container).__name__} that it is passed")
            self.entries += [(i, k, x) for k, x in new.items() if x is not old.get(k, ABSENT)]
        returned = tree_leaves(
            (self.result, [x[-1] for x in (*self.stores, *self.entries)]), Tensor
        )
        self.check_own(returned)
        self.aliases = Aliases(returned, self.given)

    def _sort_changes(self) -> None:
        """A changed tensor becomes an input, and a module's other attributes are set at each
        replay. No other change can be repeated."""
        repeatable = self._flags | {place.key for place, _ in self.guards.changed_attributes()}
        changes = self.guards.changes()
        if any(place.key in self.survey.optimizer_states for place, _ in changes):
            raise NewOptimizerState
        for place, old in changes:
            new = place.get()
            grew = isinstance(old, tuple) and isinstance(new, tuple) and len(old) != len(new)
            is_state = place.key in repeatable or old is None or (can_be_input(old) and not grew)
            if can_be_input(new) and is_state:
                self.new_inputs[place.key] = place
            elif place.key in repeatable and not tree_leaves(new, Tensor):
                self.stores.append((place, new))
            else:
                raise unrepeatable(place.name)
