"""What every optimizer has: groups of parameters, their options, and state for each parameter."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from nnframe.autograd.engine import clear_gradients
from nnframe.core.dispatch import allocate, not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.interop import as_tensor

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]


class Optimizer:
    """Subclass it and define `step`."""

    def __init__(self, params: Params, defaults: Group) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise DTypeError(
                f"{type(self).__name__}: expected parameters or groups of them, such as "
                f"model.parameters() or [tensor], but got a {type(params).__name__}."
            )
        self.defaults = defaults
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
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

    def _check(self, group: Group) -> None:
        """Raise if an option is out of range."""

    def add_param_group(self, param_group: Group) -> None:
        """A parameter that is listed twice is kept, and so stepped, once."""
        given = param_group["params"]
        if isinstance(given, set):
            raise DTypeError(
                "parameters must come in an order, as saved state depends on it; not in a set."
            )
        given = [given] if isinstance(given, Tensor) else given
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
        self._check(group)
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no step method. Define one.")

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
        saved = state_dict["param_groups"]
        theirs, ours = ([len(g["params"]) for g in groups] for groups in (saved, self.param_groups))
        if theirs != ours:
            raise ArgumentError(
                f"load_state_dict: the saved groups hold {theirs} parameters, but these {ours}."
            )
        parameters = dict(zip((i for group in saved for i in group["params"]), self._parameters()))
        state = {
            parameters[i]: {
                key: _adopted(parameters[i], key, value) for key, value in values.items()
            }
            for i, values in state_dict["state"].items()
        }
        groups = [
            old | copy.deepcopy(new) | {"params": old["params"]}
            for old, new in zip(self.param_groups, saved)
        ]
        for group in groups:
            self._check(group)
        self.state, self.param_groups = defaultdict(dict, state), groups

    def __repr__(self) -> str:
        lines = []
        for i, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {i}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([f"{type(self).__name__} (", *lines, ")"])


def _adopted(parameter: Tensor, key: str, value: Any) -> Any:
    if not hasattr(value, "__dlpack__"):
        return copy.deepcopy(value)
    tensor = as_tensor(value).detach()
    if key == "step" or not tensor.is_floating_point():
        return tensor.to(parameter.device, copy=True)
    if tensor.shape == parameter.shape:
        return allocate(parameter._spec.like(parameter.dtype.compute)).copy_(tensor)
    if tensor.ndim == parameter.ndim and 1 not in tensor.shape:
        raise ShapeError(
            f"load_state_dict: the saved {key} is {tuple(tensor.shape)}, "
            f"but its parameter is {tuple(parameter.shape)}."
        )
    return tensor.to(parameter.device, copy=True)
