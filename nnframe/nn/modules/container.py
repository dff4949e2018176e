"""Modules that hold other modules or parameters, in order or by name."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import count
from typing import Any, Self

from nnframe.core.tensor import Tensor
from nnframe.errors import OutOfRangeError
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter


def _entries(container: Module) -> dict[str, Any]:
    return container._parameters if isinstance(container, _OF_PARAMETERS) else container._modules


def _put(container: Module, key: str, value: Any) -> None:
    if not isinstance(container, _OF_PARAMETERS):
        container.add_module(key, value)
    elif isinstance(value, Tensor) and not isinstance(value, Parameter):
        container.register_parameter(key, Parameter(value))
    else:
        container.register_parameter(key, value)


def _key_at(container: Module, index: int) -> str:
    keys = list(_entries(container))
    if not -len(keys) <= operator.index(index) < len(keys):
        raise OutOfRangeError(f"index {index} is out of range for {len(keys)} entries.")
    return keys[index]


def _renumber(container: Module, values: list[Any]) -> None:
    _entries(container).clear()
    for i, value in enumerate(values):
        _put(container, str(i), value)


def _extend(container: Module, values: Iterable[Any]) -> None:
    taken = _entries(container)  # a slice of a Sequential keeps its numbers
    keys = (key for key in map(str, count(len(taken))) if key not in taken)
    for value, key in zip(list(values), keys):
        _put(container, key, value)


class _List(Module):
    def __len__(self) -> int:
        return len(_entries(self))

    def __iter__(self) -> Iterator[Any]:
        return iter(_entries(self).values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.__class__(list(self)[index])
        entries = _entries(self)
        if type(index) is int and not isinstance(self, Sequential) and str(index) in entries:
            return entries[str(index)]
        return entries[_key_at(self, index)]

    def __setitem__(self, index: int, value: Any) -> None:
        _put(self, _key_at(self, index), value)

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[index]
        _renumber(self, values)

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def extend(self, values: Iterable[Any]) -> Self:
        _extend(self, values)
        return self

    def append(self, value: Any) -> Self:
        _extend(self, [value])
        return self

    def insert(self, index: int, value: Any) -> Self:
        _extend(self, [value])  # which checks it, before anything is moved
        *values, checked = _entries(self).values()
        values.insert(index, checked)
        _renumber(self, values)
        return self

    def pop(self, index: int | slice = -1) -> Any:
        value = self[index]
        del self[index]
        return value


class _Dict(Module):
    def __len__(self) -> int:
        return len(_entries(self))

    def __iter__(self) -> Iterator[str]:
        return iter(_entries(self))

    def __contains__(self, key: object) -> bool:
        return key in _entries(self)

    def __getitem__(self, key: str) -> Any:
        return _entries(self)[key]

    def __setitem__(self, key: str, value: Any) -> None:
        _put(self, key, value)

    def __delitem__(self, key: str) -> None:
        del _entries(self)[key]

    def keys(self) -> KeysView[str]:
        return _entries(self).keys()

    def values(self) -> ValuesView[Any]:
        return _entries(self).values()

    def items(self) -> ItemsView[str, Any]:
        return _entries(self).items()

    def update(self, entries: Any) -> None:
        for key, value in dict(entries).items():
            self[key] = value

    def pop(self, key: str) -> Any:
        return _entries(self).pop(key)

    def clear(self) -> None:
        _entries(self).clear()


class ModuleList(_List):
    """A list of modules, named 0, 1, 2, ..."""

    def __init__(self, modules: Iterable[Module | None] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])


class ModuleDict(_Dict):
    """A dict of modules."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)


class ParameterList(_List):
    """A list of parameters, named 0, 1, 2, ..."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)


class ParameterDict(_Dict):
    """A dict of parameters."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def update(self, entries: Any) -> None:
        """Add the entries. Those of a plain dict are sorted by name first, as in PyTorch."""
        keeps_order = isinstance(entries, OrderedDict) or not isinstance(entries, Mapping)
        super().update(entries if keeps_order else sorted(entries.items()))

    def get(self, key: str, default: Any = None) -> Any:
        return self._parameters.get(key, default)


_OF_PARAMETERS = ParameterList, ParameterDict


class Sequential(_List):
    """Modules called one after another. Pass them in order, or as one dict by name."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], Mapping)
        for key, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(key), module)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.__class__(OrderedDict(list(self._modules.items())[index]))
        return super().__getitem__(index)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
