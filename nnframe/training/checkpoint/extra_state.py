"""State that training changes, but that neither the model's nor the optimizer's dict holds."""

from __future__ import annotations

import inspect
import random
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from operator import methodcaller
from typing import Any

import numpy as np

from nnframe._utils.pytree import children, tree_leaves, tree_map_only
from nnframe.core.device import CPU
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.ops.io.interop import from_numpy
from nnframe.ops.random import Generator
from nnframe.optim.optimizer import Optimizer
from nnframe.training.steps import device_of
from nnframe.utils.containers import MODULES_OWN, is_record
from nnframe.utils.data.rng_state import restore, snapshot

_PLAIN = (bool, int, float, str, type(None))
_NOT_STATE = MODULES_OWN - {"training"}
_MAX_HELD = 256  # of a longer list, which is data, only the start is searched for objects


def _is_data(value: Any, depth: int = 0) -> bool:
    if type(value) in (list, tuple, dict) or hasattr(value, "_make"):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < 8 and all(_is_data(x, depth + 1) for x in inner)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    if isinstance(value, Tensor):
        return not (isinstance(value, Parameter) or value.is_sparse_csr or value.is_sparse)
    return type(value) in _PLAIN


def _as_data(value: Any) -> tuple[tuple[str, ...], Any]:
    """Return words for how to load an attribute, and the form in which a file can hold it."""
    if isinstance(value, Generator):
        return (), value.get_state().numpy()
    if type(value) in (np.random.Generator, np.random.RandomState, random.Random):
        return ("generator",), snapshot({"": value})
    if type(value) is deque:
        return ("deque",), (list(value), value.maxlen)
    return (), dict(value) if type(value) in (defaultdict, OrderedDict, Counter) else value


def _stamp(value: Any) -> list[Any]:
    """Return something that changes when the value is replaced or written to."""

    def of(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x._storage, x._storage.version
        return zlib.crc32(x.tobytes()) if isinstance(x, np.ndarray) else repr(x)

    return [list(children(value) or ()), *map(of, tree_leaves(value))]


def may_hold_state(x: Any) -> bool:
    """Whether it is an object of a user's or a library's class, other than a source of data."""
    is_code = inspect.isclass(x) or inspect.ismodule(x) or inspect.isroutine(x)
    is_data = isinstance(x, Tensor) or hasattr(type(x), "__len__") or hasattr(type(x), "__iter__")
    is_ours = type(x).__module__.startswith("nnframe.")
    return bool(type(x).__dictoffset__) and not (is_code or is_data or is_ours)


def _holds_state(x: Any) -> bool:
    """Whether an object holds a run's state, unlike a logger or a client, which are left alone."""
    if isinstance(x, Module) or is_record(x):
        return True
    values = [value for value in vars(x).values() if _is_data(value)]
    return bool(tree_leaves(values, Tensor) or tree_leaves(values, np.ndarray))


def _unregistered(owners: Mapping[str, Any], seen: set[int], depth: int = 0) -> dict[str, Any]:
    """Find by path the modules and other objects that these hold, such as a teacher in a list."""
    found: dict[str, Any] = {}
    for path, owner in owners.items():
        for key in sorted(vars(owner).keys() - _NOT_STATE):
            value = vars(owner)[key]
            held = children(value) if type(value) in (list, tuple, dict) else None
            for i, x in enumerate(islice(held.values(), _MAX_HELD) if held else [value]):
                inner = x.named_modules() if isinstance(x, Module) else [("", x)]
                for name, y in inner:
                    if id(y) not in seen and (isinstance(y, Module) or may_hold_state(y)):
                        seen.add(id(y))
                        found[f"{path}/{key}/{i}/{name}"] = y
    records = {path: x for path, x in found.items() if _holds_state(x)}
    return found | (_unregistered(records, seen, depth + 1) if records and depth < 4 else {})


class ChangedAttributes:
    """What has changed, since the Trainer was made, in a module, a loss or a callback.

    That is a carried hidden state, a counter, a generator, a layer's mode, a buffer that is not
    persistent, or any of those in an object that it holds. What has not changed is left to the
    script, which may have been edited. The objects in `elsewhere` are saved by other parts.

    A key of the state is an owner's path, an attribute's name, and words for how to load it.
    """

    def __init__(self, root: Any, model: Module, elsewhere: Iterable[object]) -> None:
        self.root, self.model = root, model
        owners = self._registered()
        self.hidden = _unregistered(owners, set(map(id, [*owners.values(), *elsewhere])))
        self.first = {
            place[:2]: (_stamp(value), tree_leaves(value, Tensor)) for place, value in self._now()
        }

    def _registered(self) -> dict[str, Any]:
        return dict(self.root.named_modules()) if isinstance(self.root, Module) else {"": self.root}

    def _now(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        state = self.root.state_dict() if isinstance(self.root, Module) else {}
        saved = {id(x._storage) for x in tree_leaves(state, Tensor) if not x._is_wrapper}
        hidden = {path: x for path, x in self.hidden.items() if _holds_state(x)}
        for path, owner in (self._registered() | hidden).items():
            values = {key: x for key, x in vars(owner).items() if key not in _NOT_STATE}
            if isinstance(owner, Module):
                values |= owner.named_buffers(recurse=False)
                if path in hidden:
                    for key, weight in owner.named_parameters(recurse=False):
                        yield (path, key, "in place"), weight.detach()
            for key, value in values.items():
                how, data = _as_data(value)
                if _is_data(data) and id(getattr(data, "_storage", None)) not in saved:
                    yield (path, key, *how), data

    def state_dict(self) -> dict[Any, Any]:
        state, is_on_gpu = {}, device_of(self.model) is not CPU
        for place, value in self._now():
            stamp, before = self.first.get(place[:2], (None, []))
            if _stamp(value) == stamp or (place[1] == "training" and value is True):
                continue  # loading must not end eval mode
            tensors = tree_leaves(value, Tensor)
            if before and list(map(id, tree_leaves(value))) == list(map(id, before)):
                place += ("in place",)
            elif is_on_gpu and tensors and all(x.device is CPU for x in tensors):
                place += ("cpu",)
            state[place] = tree_map_only(Tensor, lambda x: x.detach(), value)
        return state

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        owners = self._registered() | self.hidden
        for (path, key, *how), value in state.items():
            held = getattr(owners[path], key, None)
            if isinstance(held, Generator):
                held.set_state(from_numpy(value.copy()))
            elif "generator" in how:
                restore({"": held} if held else {}, value)  # or else the script will make it anew
            elif "in place" in how:
                pairs = zip(tree_leaves(held, Tensor), tree_leaves(value, Tensor), strict=True)
                for x, saved in pairs:
                    x.detach().copy_(saved)
            else:
                device = CPU if "cpu" in how else device_of(self.model)
                value = tree_map_only(Tensor, methodcaller("to", device), value)
                if isinstance(held, dict) and isinstance(value, dict) and type(held) is not dict:
                    held.clear()
                    held.update(value)
                else:
                    setattr(owners[path], key, deque(*value) if "deque" in how else value)


class CriterionState:
    """A loss or a step that is a module. Buffers that training has not changed are left out."""

    def __init__(self, module: Module) -> None:
        self.module = module
        buffers = module.named_buffers()
        self.first = {name: _stamp(x) for name, x in buffers if not x._is_wrapper}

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
