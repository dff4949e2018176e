"""Nested values as JSON and named arrays, and back.

JSON's own values and lists stand for themselves. Anything else is {kind: contents}.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.spec import Size
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.parameter import Parameter
from nnframe.sparse.creation import sparse_csr_tensor

MAX_NESTING = 64
ELEMENTS = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"}  # by safetensors' names
ELEMENTS |= {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
ELEMENTS |= {
    f"{t[0].upper()}{bits}": f"{t}{bits}" for t in ("int", "uint") for bits in (8, 16, 32, 64)
}

Place = Callable[[Array, str], Tensor]  # makes a tensor of an array saved from that device
_COLLECTIONS: dict[str, type] = {"size": Size, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"ordered": OrderedDict, "dict": Mapping}


class Flattener:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._firsts: dict[Hashable, str] = {}  # the first name of each tensor, which ties the rest

    def flatten(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        if len(path) > MAX_NESTING:
            raise ArgumentError(
                f"save: containers may be nested {MAX_NESTING} deep, and not hold themselves."
            )
        if isinstance(value, Tensor):
            return self._sparse(value, path) if value.is_sparse_csr else self._dense(value, path)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.name in ELEMENTS.values():
            return {"array" if isinstance(value, np.ndarray) else "scalar": self._add(value, path)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, bytes):
            return {"bytes": self._add(np.frombuffer(value, np.uint8), path)}
        if isinstance(value, list):
            return [self.flatten(x, (*path, i)) for i, x in enumerate(value)]
        for kind, cls in _COLLECTIONS.items():
            if isinstance(value, cls):
                return {kind: self.flatten([*value], path)}  # type: ignore[misc]
        for kind, cls in _MAPPINGS.items():
            if isinstance(value, cls):
                return {kind: [[self.flatten(x, (*path, e[0])) for x in e] for e in value.items()]}
        if isinstance(value, dtypes.DType):
            return {"dtype": value.name}
        if isinstance(value, Device | PurePath):
            return {"device" if isinstance(value, Device) else "path": str(value)}
        raise _unsavable(value, path)

    def _add(self, array: Any, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)) or "value"
        if name in self.arrays or name == "__metadata__":
            name += f"#{len(self.arrays)}"
        self.arrays[name] = np.asarray(array, order="C")
        return name

    def _dense(self, x: Tensor, path: tuple[Any, ...]) -> Any:
        name = self._add(x.numpy(force=True), path)  # a tied one too, for other readers
        name = self._firsts.setdefault((x._storage, x._offset, x._spec), name)
        kind = "parameter" if isinstance(x, Parameter) else "tensor"
        return {kind: [name, str(x.device), x.requires_grad]}

    def _sparse(self, x: Any, path: tuple[Any, ...]) -> Any:
        rows = x.view(len(x), math.prod(x.shape[1:]))
        parts = [rows.crow_indices(), rows.col_indices(), rows.values(), rows.shape, x.shape]
        return {"csr": self.flatten(parts, path)}


def _unsavable(value: Any, path: tuple[Any, ...]) -> DTypeError:
    where = "".join(f"[{key!r}]" for key in path) or "the value"
    kind = f"array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
    advice = "Files hold tensors, arrays of numbers, plain values and containers, and never code."
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        advice = "It is another library's, so convert it with nnframe.as_tensor first."
    elif hasattr(value, "state_dict"):
        advice = "Save its .state_dict(), and later pass that to load_state_dict of a new one."
    return DTypeError(f"save: {where} cannot be saved: its type is {kind}. {advice}")


def unflatten(structure: Any, arrays: Mapping[str, Array], place: Place) -> Any:
    placed = cache(lambda name, device: place(arrays[name], device))

    @cache
    def tensor(kind: str, name: str, device: str, requires_grad: bool) -> Tensor:
        x = placed(name, device).detach()
        return (
            Parameter(x, requires_grad) if kind == "parameter" else x.requires_grad_(requires_grad)
        )

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return [build(x) for x in node] if isinstance(node, list) else node
        ((kind, contents),) = node.items()
        if kind in ("tensor", "parameter"):
            return tensor(kind, *contents)
        return makers[kind](build(contents))

    makers: dict[str, Callable[[Any], Any]] = {
        **_COLLECTIONS,
        "dict": dict,
        "ordered": OrderedDict,
        "array": arrays.__getitem__,
        "scalar": lambda name: arrays[name][()],
        "bytes": lambda name: arrays[name].tobytes(),
        "csr": lambda parts: sparse_csr_tensor(*parts[:4]).view(parts[4]),
        "dtype": dtypes.by_name,
        "device": Device,
        "path": Path,
    }
    return build(structure)
