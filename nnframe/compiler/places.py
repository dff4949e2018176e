"""The Python values that a function can be seen to depend on, found by reading its bytecode.

`cfg.scale`, `self.p` and `rates["warm"]` are followed from a global, a closure variable or an
argument, and so are the user's functions and methods that are reached in this way. What is reached
by other ways, such as a loop or `getattr`, is left to `check=True`.
"""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import islice
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from nnframe.compiler.trees import PLAIN
from nnframe.core.tensor import Tensor
from nnframe.nn.module import Module

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "unset"})()
MAX_ENTRIES = 64  # of a larger container only these first ones are watched, and its length
MAX_DEPTH = 8
_LIBRARIES = {"nnframe", "numpy", "tqdm", *sys.stdlib_module_names}
_RECORDS = ("argparse", "types")  # the modules of Namespace and SimpleNamespace


class Place(NamedTuple):
    """Somewhere that holds a Python value."""

    name: str
    get: Callable[[], Any]
    set: Callable[[Any], object]
    key: Hashable


def entry(name: str, holder: dict[Any, Any], key: Any) -> Place:
    def store(value: Any) -> None:
        holder.pop(key, None) if value is ABSENT else holder.__setitem__(key, value)

    return Place(name, partial(holder.get, key, ABSENT), store, (id(holder), key))


def _cell(name: str, cell: CellType) -> Place:
    return Place(
        name,
        partial(getattr, cell, "cell_contents"),
        partial(setattr, cell, "cell_contents"),
        id(cell),
    )


def _length(name: str, items: Any) -> Place:
    def shorten(length: int) -> None:
        for key in list(items if isinstance(items, dict) else range(len(items)))[
            : length - 1 if length else None : -1
        ]:
            del items[key]

    return Place(f"the length of {name}", items.__len__, shorten, id(items))


def _item(name: str, items: list[Any], i: int) -> Place:
    return Place(
        name,
        lambda: items[i] if i < len(items) else ABSENT,
        partial(items.__setitem__, i),
        (id(items), i),
    )


def _is_users(thing: Any) -> bool:
    module = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(module).partition(".")[0] not in _LIBRARIES


Path = list[tuple[str, Any]]  # ("name", x), then any of ("attribute", x) and ("item", key)


@functools.lru_cache(maxsize=1 << 10)
def _paths(code: CodeType) -> list[Path]:
    paths: list[Path] = []
    open_path = False
    steps = list(dis.get_instructions(code))
    for step, following in zip(steps, [*steps[1:], steps[-1]]):
        verb, _, scope = step.opname.partition("_")
        if verb in ("LOAD", "STORE") and scope.startswith(("GLOBAL", "DEREF", "FAST")):
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            paths += [[("name", name)] for name in names]
            open_path = "LOAD" in step.opname
        elif open_path and step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            paths[-1].append(("attribute", step.argval))
        elif open_path and step.opname == "LOAD_CONST" and following.opname == "BINARY_SUBSCR":
            paths[-1].append(("item", step.argval))
        elif step.opname not in ("BINARY_SUBSCR", "EXTENDED_ARG", "COPY"):
            open_path = False
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return paths + [path for constant in inner for path in _paths(constant)]


class Survey:
    """The places and the modules that a call can be seen to reach."""

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.places: dict[Hashable, Place] = {}
        self.modules: dict[int, tuple[str, Module]] = {}
        self._seen: set[Hashable] = set()
        self._call(function, args, kwargs, 0)

    def _watch(self, place: Place) -> Any:
        try:
            value = place.get()
        except ValueError:  # a closure variable that has no value yet
            return ABSENT
        self.places.setdefault(place.key, place)
        return value

    def _call(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], depth: int
    ) -> None:
        if isinstance(function, MethodType):
            if isinstance(function.__self__, Module):
                self._whole(type(function.__self__).__name__, function.__self__, depth)
            self._call(function.__func__, (function.__self__, *args), kwargs, depth)
        elif isinstance(function, partial):
            self._call(function.func, function.args + args, function.keywords | kwargs, depth)
        elif isinstance(function, Module):
            self._whole(type(function).__name__, function, depth)
        elif isinstance(function, FunctionType) and _is_users(function):
            self._function(function, args, kwargs, depth)
        elif _is_users(type(function)) and callable(function):
            self._call(function.__call__, args, kwargs, depth + 1)
        if (wrapped := inspect.getattr_static(function, "__wrapped__", None)) and not isinstance(
            function, type
        ):
            self._call(wrapped, args, kwargs, depth)

    def _function(
        self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any], depth: int
    ) -> None:
        if (key := (function, *map(id, args))) in self._seen or depth > MAX_DEPTH:
            return
        self._seen.add(key)
        code = function.__code__
        bound = dict(zip(code.co_varnames[: code.co_argcount], args)) | kwargs
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        for (_, name), *rest in _paths(code):
            if name in bound:
                self._follow(name, bound[name], rest, depth, passed=True)
            elif name in cells:
                self._follow(name, self._watch(_cell(name, cells[name])), rest, depth)
            elif name in function.__globals__ and name not in code.co_varnames + code.co_cellvars:
                value = self._watch(entry(name, function.__globals__, name))
                self._follow(name, value, rest, depth)

    def _follow(self, name: str, value: Any, path: Path, depth: int, passed: bool = False) -> None:
        if isinstance(value, (Tensor, *PLAIN)) or (
            passed and isinstance(value, list | tuple | dict)
        ):
            return  # the signature covers arguments
        if isinstance(value, Module) or not path:
            self._whole(name, value, depth + 1)
        if not path:
            return
        (kind, key), *rest = path
        if isinstance(value, dict) and kind == "item":
            self._follow(
                f"{name}[{key!r}]", self._watch(entry(f"{name}[{key!r}]", value, key)), rest, depth
            )
        elif isinstance(value, dict | list | tuple):
            self._whole(name, value, depth + 1)
        elif kind == "attribute" and (_is_users(value) or not isinstance(value, ModuleType)):
            self._attribute(f"{name}.{key}", value, key, rest, depth)

    def _attribute(self, name: str, owner: Any, key: str, rest: Path, depth: int) -> None:
        found = inspect.getattr_static(owner, key, ABSENT)
        method = found.fget if isinstance(found, property) else getattr(found, "__wrapped__", found)
        own = getattr(owner, "__dict__", {})
        if isinstance(method, FunctionType) and key not in own:
            self._call(method, (owner,), {}, depth + 1)
        elif isinstance(owner, Module) and key in own:  # its own attributes are watched already
            self._follow(name, found, rest, depth)
        elif isinstance(own, dict) and (
            key in own or (found is ABSENT and hasattr(owner, "__dict__"))
        ):
            self._follow(name, self._watch(entry(name, own, key)), rest, depth)
        elif found is not ABSENT and isinstance(
            getattr(owner, key, ABSENT), PLAIN
        ):  # on its class, or in a slot
            self._watch(
                Place(
                    name,
                    partial(getattr, owner, key),
                    partial(setattr, owner, key),
                    (id(owner), key),
                )
            )

    def _whole(self, name: str, value: Any, depth: int) -> None:
        """A value that is called, or handed on: any part of it may matter."""
        has_parts = not isinstance(value, (Tensor, ModuleType, type, *PLAIN))
        if not has_parts or id(value) in self._seen or depth > MAX_DEPTH:
            return
        self._seen.add(id(value))
        if isinstance(value, Module):
            for path, module in value.named_modules(prefix=name):
                self.modules.setdefault(id(module), (path, module))
                self._seen.add(id(module))
                self._call(inspect.getattr_static(module, "forward", None), (module,), {}, depth)
        elif callable(value):
            self._call(value, (), {}, depth)
        else:
            for label, part in self._parts(name, value):
                self._whole(label, part, depth + 1)

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, list | dict):
            self._watch(_length(name, value))
        holder = value if isinstance(value, dict) else None
        if holder is None and (_is_users(type(value)) or type(value).__module__ in _RECORDS):
            holder = getattr(value, "__dict__", None)
        if holder is not None:
            for key in list(islice(holder, MAX_ENTRIES)):
                shown = repr(key) if isinstance(key, PLAIN) else "..."
                label = f"{name}[{shown}]" if holder is value else f"{name}.{key}"
                yield label, self._watch(entry(label, holder, key))
        elif isinstance(value, list | tuple):
            for i, part in enumerate(value[:MAX_ENTRIES]):
                if isinstance(value, list):
                    self._watch(_item(f"{name}[{i}]", value, i))
                yield f"{name}[{i}]", part
