"""Fused optimizers: an update rule for one parameter, compiled into one multi-tensor kernel."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from nnframe.compiler.recorded import Recorded
from nnframe.core import dtypes
from nnframe.core.dispatch import allocate, apply
from nnframe.core.modes import Interceptor, Recorder, using
from nnframe.core.op import Op
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError, SparseError, refuse
from nnframe.ops.complex.views import view_as_real
from nnframe.ops.copy import assign
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import put, take
from nnframe.ops.io.interop import as_tensor
from nnframe.optim import hooks
from nnframe.optim.optimizer import Optimizer, ParamGroup, Params
from nnframe.optim.options import Flags, Options
from nnframe.optim.stepping import step_groups
from nnframe.sparse.coo import EMBEDDING_INDEX, SparseCOOTensor


class Numbers(SimpleNamespace):
    """An optimizer's options, as 0-d tensors. A `gain` is 1 minus the decay of a running mean."""

    if TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Tensor: ...


State = dict[str, Tensor]
Update = tuple[Recorded, list[Any]]  # with its arguments
Rule = Callable[[Flags, Numbers, Tensor, Tensor, State], Tensor]

_SCALARS = ("step", "mu_product")  # all other state has its parameter's shape
_NOT_NEGATIVE = "weight_decay eps momentum alpha lr_decay momentum_decay initial_accumulator_value"


def floats(group: ParamGroup, names: str) -> dict[str, float]:
    return {name: float(group[name]) for name in names.split()}


def check_variant(foreach: bool | None, fused: bool | None) -> None:
    """Neither argument changes anything here, but PyTorch refuses the two together."""
    if foreach and fused:
        raise ArgumentError("an optimizer takes foreach=True or fused=True, not both.")


def counted(state: State) -> Tensor:
    """Increment the state's step, and return it. The first step is 1."""
    assign(state["step"], state["step"] + 1)
    return state["step"]


def update_mean(mean: Tensor, value: Tensor, gain: Tensor) -> None:
    """Move a running mean towards a value. `lerp` would spend two more steps on exact ends."""
    assign(mean, mean + (value - mean) * gain)


def penalized(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor) -> Tensor:
    """Return the gradient with that of the weight decay's L2 penalty added."""
    return g + p * numbers.weight_decay if "weight_decay" in flags else g


def _state_spec(parameter: Tensor, slot: str) -> Spec:
    like = parameter._spec.like(parameter.dtype.compute)
    return like.new((), dtypes.float32) if slot in _SCALARS else like


def _real(x: Tensor) -> Tensor:
    """A complex parameter is updated as twice as many real ones."""
    return view_as_real(x) if x.is_complex() else x


@Recorded
def _update(
    rule: Rule, flags: Flags, names: tuple[str, ...], slots: tuple[str, ...], *tensors: Tensor
) -> None:
    """Apply the rule. `tensors` has the options, then each parameter, its gradient and state."""
    numbers = Numbers(**dict(zip(names, tensors)))
    for start in range(len(names), len(tensors), 2 + len(slots)):
        parameter, grad, *state = map(_real, tensors[start : start + 2 + len(slots)])
        p, g = parameter.to(parameter.dtype.compute), grad.to(parameter.dtype.compute)
        assign(
            parameter,
            rule(flags, numbers, p, -g if "maximize" in flags else g, dict(zip(slots, state))),
        )


@Recorded
def _update_rows(
    rule: Rule, flags: Flags, names: tuple[str, ...], slots: tuple[str, ...], *tensors: Tensor
) -> None:
    """After the numbers come a sparse gradient's parts, its parameter and the state.

    Each lookup of a row works with the row's whole gradient, so all write back the same values.
    """
    index, values, *tables = tensors[len(names) :]
    sums, owners = SparseCOOTensor(index, values, len(tables[0]))._merged()
    rows = [take(table, 0, index, EMBEDDING_INDEX) if table.ndim else table for table in tables]
    grad = take(sums, 0, owners, EMBEDDING_INDEX)
    _update(rule, flags, names, slots, *tensors[: len(names)], rows[0], grad, *rows[1:])
    for table, new in zip(tables, rows):
        if table.ndim:
            put(table, 0, index, new, EMBEDDING_INDEX)


@Recorded
def _unless(skipped: Tensor, update: Recorded, *arguments: Any) -> None:
    """Run an update in which each write to an argument keeps the old value if `skipped`."""
    lasting = {x._storage for x in arguments if isinstance(x, Tensor)}

    def write(op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
        if into is None or into._storage not in lasting:
            return apply(op, inputs, attrs, into)
        old = into.clone()
        result = apply(op, inputs, attrs, into)
        assign(into, where(skipped, old, into))
        return result

    with using(Interceptor(write)):
        update(*arguments)


class FusedOptimizer(Optimizer, ABC):
    """An optimizer whose options reach its kernel as tensors, so a change needs no new program.

    State is float32 at least, also for half-precision parameters.
    """

    _takes_sparse = False
    _update, _update_rows, _unless = _update, _update_rows, _unless

    def __init__(self, params: Params, defaults: ParamGroup) -> None:
        self._expect_not_negative(defaults, "lr")  # a group's own may be, as a decay overshoots 0
        super().__init__(params, defaults)
        self._options: dict[int, Options] = {}  # by group

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).setdefault("_options", {})  # which a file in PyTorch's format lacks
        super().__setstate__(state)

    @abstractmethod
    def _numbers(self, group: ParamGroup) -> dict[str, float]:
        """Return the group's options that `_rule` reads."""

    @abstractmethod
    def _slots(self, flags: Flags) -> tuple[str, ...]:
        """Return the names of each parameter's state tensors."""

    def _initial(self, parameter: Tensor, slot: str) -> float:
        return 0

    @staticmethod
    @abstractmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        """Assign the new state, and return the new parameter."""

    def _rule_of(self, group: ParamGroup) -> Rule:
        """Return the group's rule. It keys the recordings, so it must stay the same object."""
        return self._rule

    def _check(self, group: ParamGroup) -> None:
        refuse(type(self).__name__, differentiable=group.get("differentiable"))
        self._expect(not math.isnan(float(group.get("lr", 0))), group, "lr", "a number")
        self._expect_not_negative(group, _NOT_NEGATIVE)

    def _expect_not_negative(self, group: ParamGroup, names: str) -> None:
        for name in names.split():
            if not float(group.get(name, 0)) >= 0:
                raise ArgumentError(
                    f"{type(self).__name__}: {name} must not be negative, but is {group[name]}."
                )

    def _read(self, group: ParamGroup) -> dict[str, float]:
        self._check(group)
        return self._numbers(group)

    def _adopted(self, parameter: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        state, known = dict(saved), (*_SCALARS, *self._slots(Flags()))
        if saved and (missing := [slot for slot in self._slots(Flags()) if slot not in saved]):
            raise self._of_another_kind(missing)
        for slot, value in saved.items():
            if value is None or not (slot in known or hasattr(value, "__dlpack__")):
                continue
            spec, value = _state_spec(parameter, slot), as_tensor(value).detach()
            if value.shape != spec.shape and not value.numel() == spec.numel == 1:
                raise ShapeError(
                    f"load_state_dict: the saved {slot} is {tuple(value.shape)}, "
                    f"but its parameter is {tuple(parameter.shape)}."
                )
            state[slot] = allocate(spec).copy_(value.reshape(spec.shape))
        return state

    def _new_state(self, parameter: Tensor, slot: str) -> Tensor:
        with using(without=Recorder):  # at once, so that the first step logs like the others
            state = allocate(_state_spec(parameter, slot))
            _real(state).fill_(self._initial(parameter, slot))
        return state

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient."""
        loss = None
        if closure is not None:
            with using(grad=True):
                loss = closure()
        self._step(None)
        return loss

    def _step_unless(self, skipped: Tensor) -> Any:
        """Step unless a flag is set. It is read only if a user's code would have to be skipped."""
        is_plain = getattr(self.step, "__func__", None) is FusedOptimizer.step
        if is_plain and vars(self).keys().isdisjoint((hooks.PRE, hooks.POST)):
            return hooks.run_between_hooks(lambda _: self._step(skipped), (self,), {})
        return None if skipped else self.step()

    _step = step_groups

    def _accepted(self, sparse: Tensor, flags: Flags) -> Tensor:
        if not self._takes_sparse:
            raise SparseError(
                f"{type(self).__name__} takes no sparse gradient. Give that embedding to "
                "SparseAdam, Adagrad or SGD, or make it without sparse=True."
            )
        if "weight_decay" in flags:
            raise SparseError(
                f"{type(self).__name__}: weight_decay changes all rows, and a sparse gradient only "
                "some. Put that embedding in a group with weight_decay=0."
            )
        return sparse.to_dense() if "momentum" in flags else sparse  # which moves all rows
