"""Finding the Python values that a trace depends on.

As each of the user's functions is entered, the paths in its code are followed from its globals,
its closure, and those arguments that are known to be older than the trace. What lies along them is
guarded. Objects that the trace makes are never reached, so they are free to change.
"""

from __future__ import annotations

import gc
import inspect
import io
import random
import sys
import traceback
import warnings
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nnframe.compiler.capture.bytecode import Lookup, nested, paths
from nnframe.compiler.capture.guards import Guards
from nnframe.compiler.capture.places import ABSENT, Place, attribute, contents, entry, length
from nnframe.compiler.capture.signature import PLAIN
from nnframe.core.tensor import Tensor
from nnframe.errors import TraceError, TraceWarning
from nnframe.nn.modules import registry
from nnframe.nn.modules.module import Module
from nnframe.optim.optimizer import Optimizer

MAX_ENTRIES = 64  # of a larger container only the length is watched, and a dict's first entries
MAX_DEPTH = 6
_TRACERS = ("nnframe.compiler.capture", "nnframe.compiler.scan")
_RECORDS = ("argparse", "types")  # the modules of Namespace and SimpleNamespace


def warn_of_randomness() -> None:
    warnings.warn(
        "a compiled or scanned function draws from Python's or NumPy's random numbers, and every "
        "replay will use the same ones. Draw with nnframe.rand, or pass them in.",
        TraceWarning,
        stacklevel=2,
    )


class Survey:
    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.old: dict[int, Any] = {}  # the objects known to be older than the trace
        self.optimizer_states: set[Hashable] = set()  # the places of their lengths
        self._whole: set[int] = set()  # containers that are watched however large they are
        self._entered: set[tuple[Any, ...]] = set()
        self._inner: set[CodeType] = set()  # code whose closures the trace itself makes
        self._handed: set[int] = set()
        self._packages = {"nnframe": False}  # whether each is the user's

    @contextmanager
    def active(self) -> Iterator[None]:
        before: Any = sys.getprofile()
        collecting = gc.isenabled()
        gc.disable()  # finalisers and the collector's callbacks are no part of the function
        sys.setprofile(self._notice)
        try:
            yield
        finally:
            before.enable() if hasattr(before, "enable") else sys.setprofile(before)  # cProfile
            if collecting:
                gc.enable()

    def _notice(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code.co_name == "step":  # the library may be its caller
            stepper = next(iter(frame.f_locals.values()), None)
            if isinstance(stepper, Optimizer) and stepper._made_in is None:
                self._note(stepper)
        if event == "call" and self.is_users(frame.f_globals.get("__name__")):
            callers = (caller for caller, _ in traceback.walk_stack(frame))
            inside = takewhile(lambda caller: caller.f_code.co_name != "<module>", callers)
            if any(caller.f_globals.get("__package__") in _TRACERS for caller in inside):
                self._enter(frame.f_code, frame.f_globals, dict(frame.f_locals))  # not an import

    def adopt(self, module: object) -> None:
        """Count an installed package as the user's, since the function or a layer is from it."""
        if (package := str(module).partition(".")[0]) != "nnframe":
            self._packages[package] = package not in sys.stdlib_module_names

    def is_users(self, module: object) -> bool:
        package = str(module).partition(".")[0]
        if package not in self._packages:
            installed = "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))
            standard = package in sys.stdlib_module_names or package.startswith("namedtuple_")
            self._packages[package] = not installed and not standard
        return self._packages[package]

    def _enter(self, code: CodeType, scope: dict[str, Any], local: dict[str, Any]) -> None:
        given = {k: x for k, x in local.items() if id(x) in self.old or isinstance(x, type)}
        free = [local.get(name, ABSENT) for name in code.co_freevars]
        key = (code, *map(id, given.values()), *(() if code in self._inner else map(id, free)))
        if key in self._entered:
            return
        self._entered.add(key)
        cells = {} if code in self._inner else self._cells(code, free)
        self._inner.update(nested(code)[1:])
        own = {name for part in nested(code) for name in part.co_varnames + part.co_cellvars}
        for name, path in paths(code):
            if name in cells:
                self._follow(attribute(name, cells[name], "cell_contents"), path)
            elif name in given:
                self.reach(name, given[name], path)
            elif name in scope and name not in own and name not in code.co_freevars:
                self._follow(entry(name, scope, name), path)

    def _cells(self, code: CodeType, values: list[Any]) -> dict[str, CellType]:
        """A frame shows its closure's values but not the cells, which only its function has."""

        def find(candidates: Any) -> Sequence[CellType] | None:
            functions = (f for f in candidates if type(f) is FunctionType and f.__code__ is code)
            for cells in (function.__closure__ or () for function in functions):
                if all(getattr(c, "cell_contents", ABSENT) is x for c, x in zip(cells, values)):
                    return cells
            return None

        if set(code.co_freevars) <= {"__class__"}:
            return {}
        cells = find(self.old.values()) or find(gc.get_referrers(code))
        return dict(zip(code.co_freevars, cells or ()))

    def _follow(self, place: Place, path: Sequence[Lookup]) -> None:
        self.guards.watch(place)
        self.reach(place.name, place.get(), path)

    def reach(self, name: str, value: Any, path: Sequence[Lookup] = ()) -> None:
        """Note an old value, and guard what the path looks up in it."""
        if isinstance(value, (Tensor, *PLAIN)) or value is ABSENT:
            return
        self._note(value)
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            warn_of_randomness()
        elif not path and isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise TraceError(
                f"compile: the function uses the iterator {name}, and a replay would not advance "
                "it. Take its next value outside, and pass that in."
            )
        elif path and path[0].is_item and isinstance(value, dict):
            self._follow(entry(f"{name}[{path[0].key!r}]", value, path[0].key), path[1:])
        elif not path or path[0].is_item or isinstance(value, dict | list | tuple | deque | set):
            self._hand_on(name, value)
        elif not isinstance(value, ModuleType) or self.is_users(value.__name__):
            self._look_up(f"{name}.{path[0].key}", value, path[0].key, path[1:])

    def _note(self, value: Any) -> None:
        self.old[id(value)] = value
        if isinstance(value, Optimizer):
            self.adopt(type(value).__module__)
            own = vars(value)  # a wrapper of another optimizer may lack these
            self._whole |= {id(own[key]) for key in ("state", "param_groups") if key in own}
            self.optimizer_states.add(length("", own.get("state", ())).key)

    def _look_up(self, name: str, owner: Any, key: str, rest: Sequence[Lookup]) -> None:
        own, found = getattr(owner, "__dict__", None), inspect.getattr_static(owner, key, ABSENT)
        if isinstance(owner, Module):  # all its own attributes are watched
            self._hand_on(name.rpartition(".")[0], owner)
            for holder in (vars(owner), *(getattr(owner, own) for own in registry.MEMBERS)):
                if key in holder:
                    return self.reach(name, holder[key], rest)
        if isinstance(own, dict) and (key in own or found is ABSENT):
            self._follow(entry(name, own, key), rest)
        elif not hasattr(found, "__get__") or inspect.ismemberdescriptor(found):
            self._follow(attribute(name, owner, key), rest)

    def _hand_on(self, name: str, value: Any, depth: int = 0) -> None:
        """A value that is called, looped over or passed along: any part of it may matter."""
        has_parts = not isinstance(value, (Tensor, ModuleType, type, *PLAIN))
        if not has_parts or id(value) in self._handed or depth > MAX_DEPTH:
            return
        self._handed.add(id(value))
        self._note(value)
        if isinstance(value, Module):
            for path, module in value.named_modules(prefix=name):
                self.guards.watch_module(path, module)
                self.old[id(module)] = module
                for own in registry.CALL_HOOKS:
                    for hook in getattr(module, own).values():
                        self._hand_on(f"a hook of {path}", hook, depth + 1)
                self.adopt(type(module).__module__)
        elif isinstance(value, MethodType):
            self._note(value.__self__)
            self._note(value.__func__)
        else:
            for label, part in self._parts(name, value):
                self._hand_on(label, part, depth + 1)

    def _parts(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        is_sequence = isinstance(value, list | deque | set)
        most = len(value) if id(value) in self._whole else MAX_ENTRIES
        if isinstance(value, dict) or (is_sequence and len(value) > most):
            self.guards.watch(length(name, value))
        elif is_sequence:
            self.guards.watch(contents(name, value))
        if is_sequence or isinstance(value, tuple):
            yield from ((f"{name}[{i}]", x) for i, x in enumerate(islice(value, most)))
            return
        module = type(value).__module__
        fields = (
            getattr(value, "__dict__", {}) if self.is_users(module) or module in _RECORDS else {}
        )
        holder = value if isinstance(value, dict) else fields
        for key in list(islice(holder, most)):
            shown = repr(key) if isinstance(key, PLAIN) else "..."
            label = f"{name}[{shown}]" if holder is value else f"{name}.{key}"
            self.guards.watch(entry(label, holder, key))
            yield label, holder[key]
