"""State that training changes, but that neither the model's nor the optimizer's dict holds."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnframe._utils.pytree import children, tree_leaves, tree_map_only
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.ops.io.interop import from_numpy
from nnframe.ops.random import Generator
from nnframe.optim.optimizer import Optimizer
from nnframe.training.steps import device_of

_PLAIN = (bool, int, float, str, type(None))


def _is_data(value: Any, depth: int = 0) -> bool:
    if type(value) in (list, tuple, dict) or hasattr(value, "_make"):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < 8 and all(_is_data(x, depth + 1) for x in inner)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    if isinstance(value, Tensor):
        return not (isinstance(value, Parameter) or value.is_sparse_csr or value.is_sparse)
    return type(value) in _PLAIN


def _stamp(value: Any) -> list[Any]:
    """Return something that changes when the value is replaced or written to."""

    def of(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x._storage, x._storage.version
        return zlib.crc32(x.tobytes()) if isinstance(x, np.ndarray) else repr(x)

    return [list(children(value) or ()), *map(of, tree_leaves(value))]


class ModuleAttributes:
    """What has changed in a module's attributes since the Trainer was made.

    That is a carried hidden state, a counter, a layer's mode, or a buffer that is not persistent.
    What has not changed is left to the script, which may have been edited.
    """

    def __init__(self, model: Module) -> None:
        self.model = model
        self.first = {place: _stamp(value) for place, value in self._now()}

    def _now(self) -> Iterator[tuple[tuple[str, str], Any]]:
        own = vars(Module()).keys() - {"training"}
        saved = {
            id(x._storage)
            for x in tree_leaves(self.model.state_dict(), Tensor)
            if not x.is_sparse_csr
        }
        for path, module in self.model.named_modules():
            for key, value in (vars(module) | dict(module.named_buffers(recurse=False))).items():
                if isinstance(value, Generator):
                    yield (path, key), value.get_state().numpy()
                elif (
                    key not in own
                    and _is_data(value)
                    and id(getattr(value, "_storage", None)) not in saved
                ):
                    yield (path, key), value

    def state_dict(self) -> dict[Any, Any]:
        return {
            place: tree_map_only(Tensor, lambda x: x.detach(), value)
            for place, value in self._now()
            if _stamp(value) != self.first.get(place)
            and not (place[1] == "training" and value)  # loading must not end eval mode
        }

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        modules, device = dict(self.model.named_modules()), device_of(self.model)
        for (path, key), value in state.items():
            if isinstance(held := getattr(modules[path], key, None), Generator):
                held.set_state(from_numpy(value.copy()))
            else:
                setattr(modules[path], key, tree_map_only(Tensor, lambda x: x.to(device), value))


class CriterionState:
    """A loss or a step that is a module. Buffers that training has not changed are left out."""

    def __init__(self, module: Module) -> None:
        self.module = module
        buffers = module.named_buffers()
        self.first = {name: _stamp(x) for name, x in buffers if not x.is_sparse_csr}

    def state_dict(self) -> dict[str, Any]:
        state = self.module.state_dict().items()
        return {k: x for k, x in state if k not in self.first or _stamp(x) != self.first[k]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        unchanged = {k: x for k, x in self.module.state_dict().items() if k in self.first}
        self.module.load_state_dict({**unchanged, **state})


class ParameterState:
    """Parameters that training has frozen or thawed, groups that it has added to the optimizer, and
    the values of the optimizer's parameters that belong to no module."""

    def __init__(self, modules: Mapping[str, Module], optimizer: Optimizer | None) -> None:
        self.modules, self.optimizer = modules, optimizer
        self.first = {name: p.requires_grad for name, p in self._named().items()}
        self.groups = len(optimizer.param_groups) if optimizer else 0

    def _named(self) -> dict[str, Tensor]:
        named: dict[str, Tensor] = {
            f"{owner}.{name}": p
            for owner, module in self.modules.items()
            for name, p in module.named_parameters()
        }
        known = set(named.values())
        loose = (
            [p for p in self.optimizer._parameters() if p not in known] if self.optimizer else []
        )
        return named | {str(i): p for i, p in enumerate(loose)}

    def state_dict(self) -> dict[str, Any]:
        named = self._named()
        names = {p: name for name, p in named.items()}
        added = self.optimizer.param_groups[self.groups :] if self.optimizer else []
        flags = {name: p.requires_grad for name, p in named.items()}
        return {
            "requires_grad": {name: x for name, x in flags.items() if x != self.first.get(name)},
            "groups": [[names[p] for p in group["params"]] for group in added],
            "loose": {name: p.detach() for name, p in named.items() if name.isdigit()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The optimizer is loaded just after, with the added groups' options."""
        named = self._named()
        for name, value in state["loose"].items():
            if named[name].shape != value.shape:
                raise ArgumentError(f"a parameter was {value._spec}, and is {named[name]._spec}.")
            named[name].detach().copy_(value)
        for name, flag in (self.first | state["requires_grad"]).items():
            if name in named and named[name].requires_grad != flag:
                named[name].requires_grad_(flag)
        if self.optimizer:
            del self.optimizer.param_groups[self.groups :]
            for group in state["groups"]:
                self.optimizer.add_param_group({"params": [named[name] for name in group]})
