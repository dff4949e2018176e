"""The classes and functions that nnframe shares with PyTorch, by the names that pickles give them.

A `.pt` file holds layers, optimizers and schedules under PyTorch's names and with PyTorch's
attributes, so that either library makes its own from it.
"""

from __future__ import annotations

import inspect
from collections import OrderedDict
from importlib import import_module
from typing import Any

from nnframe import nn, optim
from nnframe.errors import FileError
from nnframe.nn.modules import registry
from nnframe.nn.modules.linear import NonDynamicallyQuantizableLinear
from nnframe.optim import lr_scheduler
from nnframe.serialization import schedules

Name = tuple[str, str]  # a Python module, and a name in it

_SPACES = (nn, nn.Module), (optim, optim.Optimizer), (lr_scheduler, lr_scheduler.LRScheduler)
_OPTIMIZER_HOMES = {"SparseAdam": "sparse_adam", "Muon": "_muon"}
_FUNCTION_HOMES = {
    "torch.nn.functional": "nnframe.nn.functional",
    "torch._C._nn": "nnframe.nn.functional",
    "torch": "nnframe",
}
# What PyTorch's layers store, and ours work out when asked.
_STORED: dict[type, tuple[str, ...]] = {
    nn.MultiheadAttention: ("_qkv_same_embed_dim",),
    nn.RNNBase: ("_all_weights", "_flat_weights_names", "_flat_weights"),
}


def _class(name: str) -> type | None:
    if name == NonDynamicallyQuantizableLinear.__name__:
        return NonDynamicallyQuantizableLinear
    for space, base in _SPACES:
        found = getattr(space, name) if name in space.__all__ else None
        if isinstance(found, type) and issubclass(found, base):
            return found
    return None


def _function(module: str, name: str) -> Any:
    space = import_module(_FUNCTION_HOMES[module])
    found = getattr(space, name) if name in space.__all__ else None
    return found if inspect.isroutine(found) else None


def _home(cls: type) -> str:
    if issubclass(cls, optim.Optimizer):
        return f"torch.optim.{_OPTIMIZER_HOMES.get(cls.__name__, cls.__name__.lower())}"
    if issubclass(cls, lr_scheduler.LRScheduler):
        return "torch.optim.lr_scheduler"
    if cls is nn.DataParallel:
        return "torch.nn.parallel.data_parallel"
    file = "batchnorm" if cls.__name__ == "SyncBatchNorm" else cls.__module__.split(".")[3]
    return f"torch.nn.modules.{file}"


def their_name(value: Any) -> Name | None:
    """Return PyTorch's name for our class of layer, optimizer or schedule, or for a function."""
    if not (isinstance(value, type) or inspect.isroutine(value)):
        return None
    name = getattr(value, "__name__", "")
    if isinstance(value, type):
        return (_home(value), name) if _class(name) is value else None
    return next(((home, name) for home in _FUNCTION_HOMES if _function(home, name) is value), None)


def our_value(module: str, name: str) -> Any:
    """Return nnframe's class or function for a name of PyTorch's, or None."""
    if (module, name) == ("torch._C", "_VariableFunctionsClass"):  # which holds `torch.tanh`
        return import_module("nnframe")
    if module in _FUNCTION_HOMES:
        return _function(module, name)
    cls = _class(name)
    return cls if cls and _home(cls) == module else None


def their_state(value: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return the state of a module, an optimizer or a schedule as PyTorch's would have it."""
    if isinstance(value, lr_scheduler.LRScheduler):
        return schedules.their_state(value, state)
    if isinstance(value, optim.Optimizer):
        return {key: x for key, x in state.items() if key not in ("_options", "_rate_origin")}
    added: dict[str, Any] = {"_is_full_backward_hook": bool(value._backward_hooks) or None}
    for cls, names in _STORED.items():
        added |= {name: getattr(value, name) for name in names if isinstance(value, cls)}
    if isinstance(value, nn.RNNBase):
        added["_flat_weights"] = list(added["_flat_weights"])
    elif isinstance(value, nn.ParameterList):
        added["_size"] = len(value)
    elif isinstance(value, nn.ParameterDict):
        added["_keys"] = dict.fromkeys(value.keys())
    elif isinstance(value, nn.Upsample):
        added["name"] = type(value).__name__
    elif isinstance(value, nn.TransformerEncoderLayer):
        fused = {nn.functional.relu: 1, nn.ReLU: 1, nn.functional.gelu: 2, nn.GELU: 2}
        kind = type(value.activation) if "activation" in value._modules else value.activation
        added["activation_relu_or_gelu"] = fused.get(kind, 0)
    elif isinstance(value, nn.modules.batchnorm._BatchNorm) and hasattr(value, "process_group"):
        added["process_group"] = value.process_group
    return state | added


def adopt(module: nn.Module, replaced: dict[int, tuple[Any, Any]]) -> None:
    """Undo `their_state` for an unpickled module. `replaced` gets each dict and its registry."""
    own = vars(module)
    for name, empty in registry.empty_registries().items():
        old = own.setdefault(name, empty)
        if name in registry.WATCHED and type(old) in (dict, OrderedDict):
            own[name] = replaced.setdefault(id(old), (old, registry.Registry(old)))[1]
    if own.pop("_is_full_backward_hook", None) is False and module._backward_hooks:
        raise FileError("holds a module with a hook from register_backward_hook. Remove that.")
    for cls, names in _STORED.items():
        for name in names if isinstance(module, cls) else ():
            own.pop(name, None)
    if isinstance(module, nn.ParameterList | nn.ParameterDict):
        count = own.pop("_size") if "_size" in own else len(own.pop("_keys", module))
        if count != len(module):
            raise FileError(f"holds a {type(module).__name__} with entries that are no parameters.")
