"""A module's weights out to a dict and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnframe.core.mode import using
from nnframe.core.tensor import Tensor
from nnframe.core.writes import check_writable
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.nn.parameter import Parameter
from nnframe.nn.tree import Branch, joined, walk
from nnframe.ops.interop import as_tensor


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def stored(root: Branch) -> dict[str, Tensor]:
    """Each module's parameters and then its persistent buffers. A tied tensor has all its names."""
    entries: dict[str, Tensor] = {}
    for path, module, members in walk(root, remove_duplicate=False):
        keys = [key for key, value in members.items() if isinstance(value, Parameter)]
        keys += [key for key in members if module._persistent.get(key)]
        entries |= {joined(path, key): members[key] for key in keys}
    return entries


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:8]) + (f" and {len(keys) - 8} more" if len(keys) > 8 else "")


def load(root: Branch, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Everything is checked and converted before the first write."""
    if not isinstance(state, Mapping):
        raise DTypeError(
            f"load_state_dict: expected a dict of tensors, not {type(state).__name__}."
        )
    own = stored(root)
    renamed = {
        joined(path, old): joined(path, new)
        for path, module, _ in walk(root, remove_duplicate=False)
        for old, new in module._former_keys.items()
        if joined(path, new) in own
    }
    state = {renamed.get(key, key): state[key] for key in state} if renamed else state
    report = IncompatibleKeys(
        [k for k in own if k not in state], [k for k in state if k not in own]
    )
    if strict and any(report):
        kinds = zip(("Missing key(s)", "Unexpected key(s)"), report)
        raise ArgumentError(
            f"load_state_dict: the keys do not match {type(root).__name__}'s. "
            + "".join(f"{kind}: {_some(list(map(str, keys)))}. " for kind, keys in kinds if keys)
            + "Pass strict=False to load those that do."
        )
    storages = {target._storage for target in own.values() if not target.is_sparse_csr}
    ready = []
    for key in (key for key in own if key in state):
        target, value = own[key], as_tensor(state[key]).detach()
        if value.shape != target.shape:
            raise ShapeError(
                f"load_state_dict: size mismatch for {key}: it is {tuple(value.shape)} in the dict "
                f"but {tuple(target.shape)} in the model. Nothing was loaded."
            )
        if target.is_sparse_csr:
            value = value.to_sparse_csr().to(target.device, target.dtype).clone()
        elif not assign:
            check_writable(f"load_state_dict: {key}", target)
            value = value.to(target, copy=value._storage in storages)
        elif target.requires_grad and not value.is_floating_point():
            raise DTypeError(
                f"load_state_dict: the parameter {key} cannot hold {value.dtype.name}."
            )
        ready.append((target, value))
    with using(grad=False):
        for target, value in ready:
            if assign or target.is_sparse_csr:
                target.data, target.grad = value, None
            else:
                target.copy_(value)
    return report
