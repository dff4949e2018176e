"""What every optimizer has: groups of parameters, their options, and state for each parameter."""

from __future__ import annotations

import copy
import reprlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from nnframe._utils.pytree import tree_map
from nnframe.autograd.engine import clear_gradients
from nnframe.core.dispatch import allocate, not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.modules.hooks import Hook, RemovableHandle, register
from nnframe.nn.modules.unregistered import optimizers
from nnframe.ops.io.interop import as_tensor
from nnframe.optim import hooks

ParamGroup = dict[str, Any]
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[ParamGroup]
ParamsT = Params  # PyTorch's name

required: Any = type("Required", (), {"__repr__": lambda self: "<required parameter>"})()


class RateOrigin(NamedTuple):
    """How the rates came about before a schedule's first step, which loading its state asks."""

    found: list[float]  # before any scheduler was built
    left: list[float] | None  # by loading or building; None if the user has changed them since
    is_built: bool = False  # a scheduler's constructor came last, and not the optimizer's state


class Optimizer:
    """The base class of optimizers. A subclass defines `step`."""

    _rate_origin: RateOrigin | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(vars(cls).get("step"), FunctionType):
            cls.step = hooks.with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: ParamGroup) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise DTypeError(
                f"{type(self).__name__}: expected parameters or groups of them, such as "
                f"model.parameters() or [tensor], but got a {type(params).__name__}."
            )
        self.defaults = defaults
        optimizers.add(self)
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[ParamGroup] = []
        given: list[Any] = list(params)
        if not given:
            raise ArgumentError(
                f"{type(self).__name__} got no parameters. Is the model empty, or was "
                "the generator from parameters() used up already?"
            )
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check(self, group: ParamGroup) -> None:
        """Raise if an option is out of range."""

    def _expect(self, holds: Any, group: ParamGroup, name: str, rule: str) -> None:
        if not holds:
            raise ArgumentError(
                f"{type(self).__name__}: {name} must be {rule}, not {group[name]!r}."
            )

    def add_param_group(self, param_group: ParamGroup) -> None:
        """Add a group of parameters. One that is listed twice is kept, and so stepped, once."""
        if not isinstance(param_group, dict):
            raise DTypeError(f"a parameter group is a dict, not a {type(param_group).__name__}.")
        given = param_group["params"]
        if isinstance(given, set):
            raise DTypeError(
                "parameters must come in an order, as saved state depends on it; not in a set."
            )
        given = [given] if isinstance(given, Tensor) else list(given)
        names = {x[1]: x[0] for x in reversed(given) if isinstance(x, tuple)}
        are_named = {isinstance(x, tuple) for x in given}
        if len(are_named | {"param_names" in g for g in self.param_groups if g["params"]}) > 1:
            raise ArgumentError("either all parameters come with their names, or none.")
        listed = [x[1] if isinstance(x, tuple) else x for x in given]  # from named_parameters()
        for x in listed:
            if not isinstance(x, Tensor):
                raise not_a_tensor(type(self).__name__, x)
            if not x.is_leaf:
                raise ArgumentError(
                    f"only a leaf can be optimized, and this tensor is the result of {x.grad_fn}. "
                    "Move or convert it first, and then call requires_grad_()."
                )
        if not set(listed).isdisjoint(self._parameters()):
            raise ArgumentError("a parameter appears in more than one parameter group.")
        group = {"params": list(dict.fromkeys(listed))}
        group |= {
            key: value for key, value in (self.defaults | param_group).items() if key != "params"
        }
        if names:
            group["param_names"] = [names[x] for x in group["params"]]
        if missing := [key for key, value in group.items() if value is required]:
            raise ArgumentError(f"{type(self).__name__}: a parameter group needs {missing[0]}.")
        self._check(group)
        param_group.update(group)  # the caller's dict stays live, as in PyTorch
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no step method. Define one.")

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return new arguments."""
        return register(vars(self).setdefault(hooks.PRE, OrderedDict()), hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return register(vars(self).setdefault(hooks.POST, OrderedDict()), hook)

    def state_dict(self) -> dict[str, Any]:
        numbers = {parameter: i for i, parameter in enumerate(self._parameters())}
        return {
            "state": {numbers[p]: dict(state) for p, state in self.state.items() if p in numbers},
            "param_groups": [
                g | {"params": [numbers[p] for p in g["params"]]} for g in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over a copy of the state and the options. After an error nothing has changed."""
        if not isinstance(state_dict, Mapping) or {"state", "param_groups"} - state_dict.keys():
            got = list(state_dict) if isinstance(state_dict, Mapping) else state_dict
            raise ArgumentError(
                "load_state_dict: expected an optimizer's state_dict(), whose keys are "
                f"['state', 'param_groups'], but got {reprlib.repr(got)}."
            )
        saved = state_dict["param_groups"]
        groups = self._adopted_groups(saved)
        parameters = dict(zip((i for group in saved for i in group["params"]), self._parameters()))
        if extra := [i for i in state_dict["state"] if i not in parameters]:
            raise ArgumentError(f"load_state_dict: no saved group has the parameter {extra[0]!r}.")
        state = {
            parameters[i]: self._adopted(parameters[i], values)
            for i, values in state_dict["state"].items()
        }
        self.__setstate__({"state": defaultdict(dict, state), "param_groups": groups})
        rates = [float(x) for g in groups if isinstance(x := g.get("lr"), int | float | Tensor)]
        self._rate_origin = RateOrigin(rates, rates)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        optimizers.add(self)

    def _adopted_groups(self, saved: list[ParamGroup]) -> list[ParamGroup]:
        """Return the saved options as this optimizer's groups. Flags may be missing from them."""
        theirs, ours = (
            [len(g.get("params", ())) for g in groups] for groups in (saved, self.param_groups)
        )
        if theirs != ours:
            raise ArgumentError(
                f"load_state_dict: the saved groups hold {theirs} parameters, but these {ours}."
            )
        needed = [key for key, x in self.defaults.items() if not isinstance(x, bool | None)]
        groups = []
        for old, new in zip(self.param_groups, saved):
            if missing := [key for key in needed if key not in new]:
                raise self._of_another_kind(missing)
            # The next scheduler would start from an `initial_lr` that outlived its own rate.
            kept = {key: x for key, x in old.items() if key != "initial_lr"}
            groups.append(kept | copy.deepcopy(new) | {"params": old["params"]})
            self._check(groups[-1])
        return groups

    def _adopted(self, parameter: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of one parameter's saved state, or raise if it does not fit."""
        return {key: tree_map(lambda x: _copied(x, parameter), tree) for key, tree in saved.items()}

    def _of_another_kind(self, missing: list[str]) -> ArgumentError:
        return ArgumentError(
            f"load_state_dict: the saved state lacks {', '.join(missing)}, which "
            f"{type(self).__name__} needs. Is it from another kind of optimizer?"
        )

    def __repr__(self) -> str:
        lines = []
        for i, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {i}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([f"{type(self).__name__} (", *lines, ")"])


def _copied(value: Any, parameter: Tensor) -> Any:
    """Copy state to its parameter's device. If it has that shape, it gets its dtype or float32."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return copy.deepcopy(value)
    tensor = as_tensor(value).detach()
    if tensor.shape != parameter.shape or not tensor.dtype.is_inexact:
        return tensor.to(parameter.device, copy=True)
    dtype = tensor.dtype if tensor.dtype is parameter.dtype.compute else parameter.dtype
    return allocate(parameter._spec.like(dtype)).copy_(tensor)
