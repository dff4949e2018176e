"""Finding the modules, parameters and buffers that a module holds, with their dotted names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from itertools import islice
from typing import Any

from nnframe.core import edits
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.nn.parameter import Parameter

_CONTAINERS = (list, tuple, dict)
_PROBE = 64  # a container with no member among its first entries is data, such as a vocabulary
_MAX_NESTING = 8


class Branch:
    """What the search needs of a module: its attributes, and which of them are buffers."""

    _persistent: dict[str, bool] = {}
    _former_keys: dict[str, str] = {}  # names that weights may have in a file, and theirs here


Member = Branch | Tensor
_MEMBERS = (Branch, Parameter)


def _contained(prefix: str, container: Any, nesting: int = 1) -> Iterator[tuple[str, Member]]:
    entries = iter(container.items() if isinstance(container, dict) else enumerate(container))
    found = False
    for limit in (_PROBE, None):
        for key, value in islice(entries, limit):
            if isinstance(value, _MEMBERS):
                found = True
                yield f"{prefix}.{key}", value
            elif isinstance(value, _CONTAINERS) and nesting < _MAX_NESTING:
                for member in _contained(f"{prefix}.{key}", value, nesting + 1):
                    found = True
                    yield member
        if not found:
            return


def _register(member: Member, registered: set[int]) -> set[int]:
    """Add the member, and all that it holds as attributes."""
    if id(member) not in registered:
        registered.add(id(member))
        for value in vars(member).values() if isinstance(member, Branch) else ():
            if isinstance(value, _MEMBERS):
                _register(value, registered)
    return registered


def _own(module: Branch, root: Branch, registered: set[int]) -> dict[str, Member]:
    """A module's members in order.

    One in a plain container counts, unless the tree has it already or it is the module's owner.
    """
    members: dict[str, Member] = {}
    for name, value in vars(module).items():
        if isinstance(value, _MEMBERS) or (name in module._persistent and value is not None):
            members[name] = value
        elif isinstance(value, _CONTAINERS) and value:
            for key, member in _contained(name, value):
                _register(root, registered)
                if id(member) not in registered and id(module) not in _register(member, set()):
                    _register(member, registered)
                    members[key] = member
    return members


def walk(root: Branch, remove_duplicate: bool = True) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each module of the tree, parents first: its path, itself and its own members."""
    registered: set[int] = set()
    seen: dict[int, dict[str, Member]] = {}
    stack: list[tuple[str, Branch, tuple[int, ...]]] = [("", root, ())]
    while stack:
        path, module, ancestors = stack.pop()
        if id(module) in (seen if remove_duplicate else ancestors):
            continue
        if id(module) not in seen:
            seen[id(module)] = _own(module, root, registered)
        yield path, module, seen[id(module)]
        for key, member in reversed(seen[id(module)].items()):
            if isinstance(member, Branch):
                stack.append((joined(path, key), member, (*ancestors, id(module))))


def joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path and key else path or key


class OwnMembers(MutableMapping[str, Any]):
    """PyTorch's `_parameters`, `_buffers` and `_modules`, through which programs swap a member."""

    def __init__(self, module: Branch, find: Callable[[], dict[str, Any]]) -> None:
        self.attributes, self.find = vars(module), find

    def __iter__(self) -> Iterator[str]:
        return iter(self.find())

    def __len__(self) -> int:
        return len(self.find())

    def __contains__(self, name: object) -> bool:
        return name in self.find()

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name] if name in self.attributes else self.find()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if "." in name:
            raise ArgumentError(f"{name} is held in a list, a tuple or a dict. Replace it there.")
        self.attributes[name] = value
        edits.note()

    def __delitem__(self, name: str) -> None:
        del self.attributes[name]
        edits.note()
