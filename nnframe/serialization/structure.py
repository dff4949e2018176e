"""Flattens nested values to a JSON structure and named arrays, and rebuilds them.

JSON's own values and lists stand for themselves. Anything else is {kind: contents}.
"""

from __future__ import annotations

import math
from argparse import Namespace
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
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
from nnframe.serialization.safetensors import ELEMENTS, METADATA, Entries
from nnframe.sparse.creation import restored_coo, sparse_csr_tensor

MAX_NESTING = 64
_COLLECTIONS: dict[str, type] = {"size": Size, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"ordered": OrderedDict, "counter": Counter, "dict": Mapping}


class Flattener:
    def __init__(self) -> None:
        self.values: dict[str, Tensor | Array] = {}
        self._firsts: dict[int, str] = {}  # the first name of each tensor, by its id

    def flatten(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        if len(path) > MAX_NESTING:
            raise ArgumentError(
                f"save: containers may be nested {MAX_NESTING} deep, and not hold themselves."
            )
        if isinstance(value, Tensor):
            return self._sparse(value, path) if value._is_wrapper else self._dense(value, path)
        if hasattr(value, "mask") and isinstance(value, np.ndarray):
            raise _unsavable(value, path)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.name in ELEMENTS.values():
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return {kind: self._add(np.asarray(value), path)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, bytes):
            return {"bytes": self._add(np.frombuffer(value, np.uint8), path)}
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, Namespace):
            return {"namespace": self.flatten(vars(value), path)}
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

    def _add(self, value: Tensor | Array, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)) if path else "value"
        while name in self.values or name == METADATA:
            name += f"#{len(self.values)}"
        self.values[name] = value
        return name

    def _dense(self, x: Tensor, path: tuple[Any, ...]) -> Any:
        name = self._add(x, path)  # even a repeat is stored, for other readers
        name = self._firsts.setdefault(id(x), name)
        kind = "parameter" if isinstance(x, Parameter) else "tensor"
        return {kind: [name, str(x.device), x.requires_grad]}

    def _sparse(self, x: Any, path: tuple[Any, ...]) -> Any:
        if x.is_sparse:
            return {"coo": self.flatten([*x._stored()], path)}
        rows = x.view(len(x), math.prod(x.shape[1:]))
        parts = [rows.crow_indices(), rows.col_indices(), rows.values(), rows.shape, x.shape]
        return {"csr": self.flatten(parts, path)}


def _unsavable(value: Any, path: tuple[Any, ...]) -> DTypeError:
    where = "".join(f"[{key!r}]" for key in path) or "the value"
    kind = f"array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
    advice = "Files hold tensors, arrays of numbers, plain values and containers, and never code."
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        advice = "It is another library's, so convert it with nnframe.as_tensor first."
    elif isinstance(value, np.ma.MaskedArray):
        advice = "It has a mask, so save its .data and its .mask."
    elif hasattr(value, "state_dict"):
        advice = "Save its .state_dict(), and later pass that to load_state_dict of a new one."
        advice += " serialization.save_pytorch pickles it whole."
    return DTypeError(f"save: {where} cannot be saved: its type is {kind}. {advice}")


class Unflattener:
    """This undoes `Flattener`. A tensor that appeared in several places is one object again."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._tensors: dict[tuple[Any, ...], Tensor] = {}

    def build(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return [self.build(x) for x in node] if isinstance(node, list) else node
        ((kind, contents),) = node.items()
        if kind in ("tensor", "parameter"):
            if (key := (kind, *contents)) not in self._tensors:
                self._tensors[key] = self._tensor(*key)
            return self._tensors[key]
        if kind in _FROM_ARRAY:
            buffer, layout = self._entries[contents]
            return _FROM_ARRAY[kind](buffer.array(layout))
        return _FROM_CONTENTS[kind](self.build(contents))

    def _tensor(self, kind: str, name: str, device: str, requires_grad: bool) -> Tensor:
        buffer, layout = self._entries[name]
        x = buffer.tensor(layout, device)
        return (
            Parameter(x, requires_grad) if kind == "parameter" else x.requires_grad_(requires_grad)
        )


_FROM_ARRAY: dict[str, Callable[[Array], Any]] = {
    "array": lambda array: array,
    "scalar": lambda array: array[()],
    "bytes": lambda array: array.tobytes(),
}
_FROM_CONTENTS: dict[str, Callable[[Any], Any]] = {
    **_COLLECTIONS,
    "dict": dict,
    "ordered": OrderedDict,
    "counter": lambda items: Counter(dict(items)),
    "namespace": lambda items: Namespace(**items),
    "complex": lambda parts: complex(*parts),
    "coo": lambda parts: restored_coo(*parts),
    "csr": lambda parts: sparse_csr_tensor(*parts[:4]).view(parts[4]),
    "dtype": dtypes.by_name,
    "device": Device,
    "path": Path,
}
