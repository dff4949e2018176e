"""Loading a state dict into a tree of modules, whole or not at all."""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.core.writes import check_writable
from nnframe.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from nnframe.nn.modules.lazy import is_lazy, lazy_again_on_error
from nnframe.nn.parameter import Parameter
from nnframe.ops.io.interop import as_tensor

if TYPE_CHECKING:
    from nnframe.nn.modules.module import Module

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def overrides(module: Module, method: str) -> bool:
    """Tell whether the module has a version of this method that is not nnframe's own."""
    home = getattr(getattr(module, method), "__module__", None) or ""
    return not home.startswith("nnframe.")


def own_tensors(module: Module) -> dict[str, Tensor]:
    """Return the module's own parameters, and then its persistent buffers."""
    members = (*module._parameters.items(), *module._buffers.items())
    skipped = module._non_persistent_buffers_set
    return {name: x for name, x in members if x is not None and name not in skipped}


def load_tensor(
    module: Module, name: str, target: Tensor, key: str, value: Any, options: dict[str, Any]
) -> None:
    """Load one entry. A size mismatch raises a ShapeError."""
    if is_lazy(target) and is_lazy(value):
        return
    value = as_tensor(value).detach()
    if is_lazy(target):
        if options.get("dry_run"):
            return
        target.materialize(value.shape)
    if not target.ndim and value.shape == (1,):  # PyTorch before 0.4 had no 0-d tensors
        value = value[0]
    if value.shape != target.shape:
        raise ShapeError(
            f"size mismatch for {key}: it is {tuple(value.shape)} in the dict "
            f"but {tuple(target.shape)} in the model."
        )
    assign = options.get("assign_to_params_buffers", False)
    if target._is_wrapper:
        value = value.to_sparse(target.sparse_dim()) if target.is_sparse else value.to_sparse_csr()
        value = value.to(target.device, target.dtype).clone()
    elif not assign:
        check_writable(f"load_state_dict: {key}", target)
        if target.is_meta and not value.is_meta:
            raise DeviceError(f'load_state_dict: {key} is on "meta". Pass assign=True.')
    elif target.requires_grad and not value.dtype.is_inexact:
        raise DTypeError(f"load_state_dict: the parameter {key} cannot hold {value.dtype.name}.")
    if options.get("dry_run"):
        return
    if target._is_wrapper:
        target.data, target.grad = value, None
    elif assign:
        is_parameter = isinstance(target, Parameter)
        setattr(module, name, Parameter(value, target.requires_grad) if is_parameter else value)
    else:
        with using(grad=False):
            target.copy_(value)


def _some(keys: list[str]) -> str:
    more = f" and {len(keys) - 8} more" if len(keys) > 8 else ""
    return ", ".join(map(str, keys[:8])) + more


def _load_tree(
    root: Module, state: dict[str, Any], metadata: Any, strict: bool, **options: bool
) -> IncompatibleKeys:
    report, errors = IncompatibleKeys([], []), list[str]()

    def visit(module: Module, own: dict[str, Any], prefix: str) -> None:
        local = {**metadata.get(prefix[:-1], {}), **options}
        module._load_from_state_dict(own, prefix, local, True, *report, errors)
        by_child: dict[str, dict[str, Any]] = {}
        for key, value in own.items():
            by_child.setdefault(key[len(prefix) :].partition(".")[0], {})[key] = value
        for name, child in module._modules.items():
            if child is not None:
                visit(child, OrderedDict(by_child.get(name, ())), f"{prefix}{name}.")
        for hook in module._load_state_dict_post_hooks.values():
            hook(module, report)

    visit(root, OrderedDict(state), "")
    if strict and any(report):
        kinds = zip(("Missing key(s)", "Unexpected key(s)"), report)
        raise ArgumentError(
            f"load_state_dict: the keys do not match {type(root).__name__}'s. "
            + "".join(f"{kind}: {_some(keys)}. " for kind, keys in kinds if keys)
            + " ".join([*errors, "Pass strict=False to load those that do."])
        )
    if errors:
        raise ShapeError(f"load_state_dict: {' '.join(errors)} Nothing was loaded.")
    return report


def _has_custom_loading(module: Module) -> bool:
    hooks = module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks
    methods = ("_load_from_state_dict", "set_extra_state")
    return bool(hooks) or any(overrides(module, method) for method in methods)


def _snapshot(module: Module) -> Callable[[], None]:
    """Return a function that gives the module its present tensors and extra state back."""
    registries: list[dict[str, Any]] = [module._parameters, module._buffers]
    members = [dict(registry) for registry in registries]
    filled = [x for x in own_tensors(module).values() if not is_lazy(x)]
    tensors = [(x, x.detach(), x.detach().to("cpu", copy=True)) for x in filled]
    has_extra = overrides(module, "get_extra_state") and overrides(module, "set_extra_state")
    extra = copy.deepcopy(module.get_extra_state()) if has_extra else None

    def restore() -> None:
        for registry, before in zip(registries, members):
            registry.clear()
            registry.update(before)
        for x, data, values in tensors:
            x.data = data
            if not x._is_wrapper and not data._storage.readonly:
                data.copy_(values)
        if has_extra:
            module.set_extra_state(extra)

    return restore


@contextmanager
def _rolled_back_on_error(root: Module) -> Iterator[None]:
    restorers = [_snapshot(module) for module in root.modules()]
    try:
        yield
    except BaseException:
        for restore in restorers:
            restore()
        raise


def _unaliased(state: Mapping[str, Any], root: Module) -> dict[str, Any]:
    """Copy the entries that lie in the model's own memory, which may be written before them."""
    storages = {x._storage for x in (*root.parameters(), *root.buffers()) if not x._is_wrapper}

    def is_at_risk(value: Any) -> bool:
        return isinstance(value, Tensor) and not value._is_wrapper and value._storage in storages

    return {key: x.detach().clone() if is_at_risk(x) else x for key, x in state.items()}


def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Check everything in a dry run first. Users' loading code runs once, over a snapshot."""
    if not isinstance(state, Mapping):
        raise DTypeError(
            f"load_state_dict: expected a dict of tensors, not {type(state).__name__}."
        )
    if odd := [key for key in state if not isinstance(key, str)]:
        raise DTypeError(f"load_state_dict: the keys must be strings, and {odd[0]!r} is not.")
    metadata = getattr(state, "_metadata", None) or {}
    entries = dict(state) if assign else _unaliased(state, root)
    options = {"assign_to_params_buffers": True} if assign else {}
    if any(map(_has_custom_loading, root.modules())):
        with lazy_again_on_error(*root.modules()), _rolled_back_on_error(root):
            return _load_tree(root, entries, metadata, strict, **options)
    _load_tree(root, entries, metadata, strict, dry_run=True, **options)
    return _load_tree(root, entries, metadata, strict, **options)
