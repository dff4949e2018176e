"""One run of a user's function on shapes alone, after which everything is as it was."""

from __future__ import annotations

import random
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnframe.compiler.guards import Change, Guards
from nnframe.compiler.places import Place, Survey
from nnframe.compiler.trees import rebuilt, tensors_in
from nnframe.core import edits
from nnframe.core.mode import mode
from nnframe.core.node import next_serial
from nnframe.core.plan import Plan
from nnframe.core.tensor import Tensor
from nnframe.errors import TraceError, users_line
from nnframe.nn.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.recorder.program import Symbolic
from nnframe.recorder.trace import Trace

Inputs = dict[Hashable, Place]  # places whose tensors are passed like arguments
Owner = Tensor | int  # of a gradient: a tensor that the function found, or which one it was given


def can_be_input(value: Any) -> bool:
    tensors = tensors_in(value)
    return bool(tensors) and not any(isinstance(x, Parameter) for x in tensors)


def _outside_randomness() -> Any:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2]


class Tracing(Trace):
    """Besides launches, it notes what the function read and what it rebound."""

    def __init__(self, inputs: Inputs, given: Sequence[Tensor]) -> None:
        super().__init__()
        self.inputs, self.guards, self.began = dict(inputs), Guards(set(inputs)), next_serial()
        self.lines: list[str] = []  # where each instruction came from
        self.tensors = self.stand_ins(given)
        for stand_in, x in zip(self.tensors, given):
            stand_in.requires_grad_(x.requires_grad)._grad = x._grad
        self.real = list(given)
        self.read_grads: list[tuple[Owner, Any]] = []  # each with its spec, or None
        self.set_grads: dict[int, tuple[Owner, Tensor]] = {}
        self.flags: dict[int, Change] = {}  # of tensors whose requires_grad the function sets
        self.optimizers: list[Callable[[], Any]] = []
        self._grads: dict[int, tuple[Tensor, Tensor | None]] = {}

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().launch(plan, inputs, outputs)
        self.lines.append(users_line())

    def enters(self, module: Module) -> None:
        if id(module) not in self.guards.modules:
            for name, part in module.named_modules(prefix=type(module).__name__):
                self.guards.watch_module(name, part)

    def before_replay(self, prepare: Callable[[], Any]) -> None:
        self.optimizers.append(prepare)

    def owner(self, tensor: Tensor) -> Owner | None:
        """How a replay finds the tensor; None if the function made it."""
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
        if id(tensor) not in self._grads:
            self._grads[id(tensor)] = (tensor, held := tensor._grad)
            if not sets:
                self.read_grads.append((owner, None if held is None else held._spec))
                tensor._grad = None if held is None else self.stand_ins([held])[0]
        if sets:
            self.set_grads[id(tensor)] = (owner, tensor)

    def sets_requires_grad(self, tensor: Tensor) -> None:
        if isinstance(tensor, Parameter) and id(tensor) not in self.flags:
            place = Place(
                "requires_grad",
                partial(getattr, tensor, "requires_grad"),
                tensor.requires_grad_,
                id(tensor),
            )
            self.flags[id(tensor)] = (place, tensor.requires_grad)
            self.guards.watch(place)

    def run(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Afterwards `result`, `grads` and `stores` hold what a replay must return and set."""
        survey = Survey(function, args, kwargs)
        for place in survey.places.values():
            self.guards.watch(place)
        for name, module in survey.modules.values():
            self.guards.watch_module(name, module)
        held = [(place, place.get()) for place in self.inputs.values()]
        args, kwargs, passed = rebuilt(
            (args, kwargs, [value for _, value in held]), iter(self.tensors)
        )
        randomness = _outside_randomness()
        try:
            for (place, _), value in zip(held, passed):
                place.set(value)
            with self.recording(mode.grad):
                self.result = function(*args, **kwargs)
            self.grads = [(owner, tensor._grad) for owner, tensor in self.set_grads.values()]
            self.stores = [
                (place, place.get()) for (place, _), x in zip(held, passed) if place.get() is not x
            ]
            self.check_own(tensors_in((self.result, [value for _, value in self.stores])))
            self._sort_changes()
        finally:
            changes = self.guards.changed_values() + self.guards.changed_attributes()
            for place, value in changes + held:
                place.set(value)
            for tensor, grad in self._grads.values():
                tensor._grad = grad
            edits.note()
        self.guards.conditions = [
            (prepare, prepare()) for prepare in dict.fromkeys(self.optimizers)
        ]
        if _outside_randomness() != randomness:
            warnings.warn(
                "compile: the function drew from Python's or NumPy's random numbers, and every "
                "replay will use the same ones. Draw with nnframe.rand, or pass them in.",
                stacklevel=5,
            )

    def _sort_changes(self) -> None:
        """A changed tensor becomes an input, a module's other attributes are set again at each
        replay, and any other change cannot be repeated."""
        self.new_inputs: Inputs = {}
        values = self.guards.changed_values()
        attributes = self.guards.changed_attributes()
        repeatable = {place.key for place, _ in (*attributes, *self.flags.values())}
        for place, old in (*values, *attributes):
            new = place.get()
            if can_be_input(new) and (can_be_input(old) or place.key in repeatable or old is None):
                self.new_inputs[place.key] = place
            elif place.key in repeatable and not tensors_in(new):
                self.stores.append((place, new))
            else:
                raise TraceError(
                    f"compile: the function changes {place.name}, and a replay would not. "
                    "Change it outside the function, as with a learning rate, or use a tensor. "
                    "If it is only set up at first use, make one call without compile first."
                )
