"""Modules that hold other modules or parameters, in order or by name."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import count
from typing import Any, Self

from nnframe.core.tensor import Tensor
from nnframe.errors import OutOfRangeError
from nnframe.nn.module import Module
from nnframe.nn.parameter import Parameter


class _Container(Module):
    _kind: type = Module

    def _entries(self) -> dict[str, Any]:
        return {
            key: x
            for key, x in vars(self).items()
            if isinstance(x, self._kind) or (x is None and key.isdigit())
        }

    def _put(self, key: str, value: Any) -> None:
        if self._kind is Parameter and type(value) is Tensor:
            value = Parameter(value)
        self._add(key, value, self._kind)

    def __len__(self) -> int:
        return len(self._entries())


class _List(_Container):
    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        self.extend(modules or ())

    def _key(self, index: int) -> str:
        keys = list(self._entries())
        if not -len(keys) <= operator.index(index) < len(keys):
            raise OutOfRangeError(f"index {index} is out of range for {len(keys)} entries.")
        return keys[index]

    def _renumber(self, values: list[Any]) -> None:
        for key in self._entries():
            delattr(self, key)
        self.extend(values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return getattr(self, self._key(index))

    def __setitem__(self, index: int, value: Any) -> None:
        self._put(self._key(index), value)

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[index]
        self._renumber(values)

    def extend(self, values: Iterable[Any]) -> Self:
        taken = self._entries()  # a slice of a Sequential keeps its numbers
        keys = (key for key in map(str, count(len(taken))) if key not in taken)
        for value, key in zip(list(values), keys):
            self._put(key, value)
        return self

    __iadd__ = extend

    def append(self, value: Any) -> Self:
        return self.extend([value])

    def insert(self, index: int, value: Any) -> Self:
        *values, checked = self.append(value)
        values.insert(index, checked)
        self._renumber(values)
        return self

    def pop(self, index: int = -1) -> Any:
        value = self[index]
        del self[index]
        return value


class _Dict(_Container):
    def __init__(self, modules: Any = None) -> None:
        self.update(modules or ())

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __getitem__(self, key: str) -> Any:
        return self._entries()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._put(key, value)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        return self._entries().keys()

    def values(self) -> ValuesView[Any]:
        return self._entries().values()

    def items(self) -> ItemsView[str, Any]:
        return self._entries().items()

    def update(self, entries: Any) -> None:
        for key, value in dict(entries).items():
            self._put(key, value)

    def pop(self, key: str) -> Any:
        value = self[key]
        delattr(self, key)
        return value


class ModuleList(_List):
    """A list of modules, named 0, 1, 2, ..."""

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])


class ModuleDict(_Dict):
    """A dict of modules."""


class ParameterList(_List):
    """A list of parameters, named 0, 1, 2, ..."""

    _kind = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__(values)


class ParameterDict(_Dict):
    """A dict of parameters."""

    _kind = Parameter

    def __init__(self, parameters: Any = None) -> None:
        super().__init__(parameters)


class Sequential(_List):
    """Modules called one after another. Pass them in order, or as one dict by name."""

    def __init__(self, *args: Any) -> None:
        is_named = len(args) == 1 and isinstance(args[0], Mapping)
        for key, module in args[0].items() if is_named else enumerate(args):
            self._put(str(key), module)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._entries().items())[index]))
        return super().__getitem__(index)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
