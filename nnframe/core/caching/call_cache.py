"""The call cache: a public function's Python runs once for each signature, and not at each call.

While the function runs, a `Builder` records the plans that it executes, and their operands.
Later calls with the same specs and options execute those plans directly. So checks, reshapes and
choices between kernels cost nothing on a hit, and stay ordinary Python.

A function qualifies if it depends only on its arguments' specs, on which of them need gradients or
are the same object, on its other arguments, and on the settings. It is left out by itself if it
reads values, uses a tensor that it was not given, or returns anything but tensors, and where users
have overridden Tensor's methods. A part that depends on more is marked `@opaque`, and runs again at
each call. One marked `@constant` runs once.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeVar, cast

import numpy as np

from nnframe.core import settings
from nnframe.core.caching.call_passes import simplify
from nnframe.core.caching.effect_cache import deferral_of, replayed
from nnframe.core.caching.trie import Trie, TrieNode
from nnframe.core.device import Device
from nnframe.core.dispatch import execute, operand
from nnframe.core.dtypes import DType
from nnframe.core.modes import ThreadState, current_thread, observers
from nnframe.core.runtime.capi import index_of, type_version
from nnframe.core.runtime.plan import Plan
from nnframe.core.spec import Size
from nnframe.core.tape import is_plain_write, is_taped_write
from nnframe.core.tensor import Tensor, TensorBase, edge_of
from nnframe.core.torch_function import handle_torch_function, handlers, has_torch_function

F = TypeVar("F", bound=Callable[..., Any])

CAPACITY = 1 << 14  # tokens in one function's signatures
MAX_TOKENS = 2048  # in one signature; a compiled trie is freed recursively, so this bounds that
MAX_OPTIONS = 8  # a longer sequence of anything but tensors is data
MAX_NESTING = 3
MAX_STEPS = 1024
MANY_STEPS = 16  # from which a deferred call off the tape is quicker by its effects

_UNCACHEABLE, _REQUIRES_GRAD, _SAME_AS = object(), object(), object()
_AUTOCAST, _DEFERRED, _TRACED = object(), object(), object()
_WITH_STATES: Any = object()  # the form of (output, (h, c))
_Tensor = Tensor
_BY_IDENTITY = (DType, Device, Enum, type, type(...))
_BASE_MEMBERS = {name for name in vars(TensorBase) if not name.startswith("__")}
# Users may replace these freely, as no cached function calls them.
_NEVER_CALLED = {"__new__", "__repr__", "__reduce__", "__deepcopy__", "backward", "cuda", "numpy"}
# Tensor's members as the library defines them. `ops.registry.publish` adds most of them.
library_members = {name: own for name, own in vars(Tensor).items() if not name.startswith("__")}
_unpatched: set[int] = set()  # versions of Tensor's classes
_caches: weakref.WeakSet[CallCache] = weakref.WeakSet()


class CachedStep:
    """One step of a cached call: a plan or an opaque function, with its registers."""

    def __init__(self, action: Any, operands: list[int], results: list[int], grad: bool) -> None:
        self.plan: Plan | None = action if isinstance(action, Plan) else None
        self.function = action
        self.operands, self.results, self.grad = operands, results, grad
        self.last_uses: list[int] = []  # the registers to free after it
        self.is_taped = False  # whether a result of it, or that result's base, needs a gradient
        # Set for a write, whose operands are the target, the op, its attributes and its inputs.
        self.write: Plan | None = None  # what does it, as long as it is plain
        self.is_write_taped = False

    def wrote(self, target: Tensor, inputs: list[Tensor], state: ThreadState) -> bool:
        """Write by the plan alone, if that is enough, and return whether it was."""
        plan: Any = self.write
        if state.recorder is not None:  # which may look at the grad mode
            return False
        if not self.is_write_taped:
            if not is_plain_write(target, inputs, self.grad):
                return False
            execute(plan, inputs, target, False, state)
            return True
        if not is_taped_write(target, inputs):
            return False
        result = execute(plan, inputs, target, True, state)
        target._edge = result._edge
        return True

    def become(self, plan: Plan, operands: list[int]) -> None:
        """Turn into a plan that runs off the tape."""
        self.plan, self.function, self.operands = plan, plan, operands
        self.grad, self.write = False, None


class CachedCall:
    """The recorded steps of one call, for a small register machine.

    The registers hold the tensor arguments, and then the constants and the results.
    """

    def __init__(
        self, steps: list[CachedStep], rest: list[Any], returned: list[int], form: type | None
    ) -> None:
        self.steps, self.rest, self.returned, self.form = steps, rest, returned, form
        self.guards: list[tuple[Callable[[], Any], Any]] = []  # see `depending_on`
        self.only: CachedStep | None = None  # set if the call is one plan on its arguments

    def holds(self) -> bool:
        for read, value in self.guards:
            now = read()
            if now is not value and now != value:
                return False
        return True

    def run(self, tensors: list[Tensor], state: ThreadState) -> Any:
        if self.only is not None:
            return execute(self.only.plan, tensors, None, self.only.grad, state)  # type: ignore[arg-type]
        registers = tensors + self.rest
        for step in self.steps:
            operands = [registers[i] for i in step.operands]
            if step.plan is not None:
                result = execute(step.plan, operands, None, step.grad, state)
            elif step.write is not None and step.wrote(operands[0], operands[3:], state):
                result = operands[0]
            else:
                grad, state.grad = state.grad, step.grad
                try:
                    result = step.function(*operands)
                finally:
                    state.grad = grad
            if isinstance(result, TensorBase):
                i = step.results[0]
                registers[i] = result
            elif step.results:
                for i in range(len(step.results)):
                    registers[step.results[i]] = result[i]
            for i in step.last_uses:
                registers[i] = None
            result = operands = None  # type: ignore[assignment]
        if self.form is None:
            i = self.returned[0]
            return registers[i]
        values = [registers[i] for i in self.returned]
        if self.form is _WITH_STATES:
            return values[0], tuple(values[1:])
        return values if self.form is list else tuple.__new__(self.form, values)


class Builder:
    """Records the steps of one call, without keeping any tensor alive but its constants."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.count = len(tensors)
        self.registers: list[Any] = [None] * len(tensors)
        self.known: dict[int, tuple[int, weakref.ref[Any]]] = {
            id(x): (i, weakref.ref(x)) for i, x in reversed(list(enumerate(tensors)))
        }
        self.steps: list[CachedStep] | None = []
        self.guards: list[tuple[Callable[[], Any], Any]] = []

    def abandon(self) -> None:
        self.steps = None

    def _new_register(self, value: Any = None) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def admit(self, x: TensorBase) -> None:
        """Let the call use a tensor that it was not given, which will be the same at each hit."""
        self.known[id(x)] = (self._new_register(x), weakref.ref(x))

    def _register_of(self, value: Any) -> int:
        if isinstance(value, TensorBase):
            register, reference = self.known.get(id(value), (0, None))
            if reference is not None and reference() is value:
                return register
            if value._is_wrapper or not value._spec.immediate:
                self.abandon()
                return 0
        return self._new_register(value)

    def note(self, action: Any, operands: Sequence[Any], result: Any) -> None:
        if self.steps is None or len(self.steps) >= MAX_STEPS:
            return self.abandon()
        inputs, outputs = [self._register_of(x) for x in operands], []
        is_taped = False
        for x in [result] if isinstance(result, TensorBase) else result or ():
            outputs.append(self._new_register())
            if x is not None:
                self.known[id(x)] = (outputs[-1], weakref.ref(x))
                is_taped |= bool(x._edge or (x._base is not None and x._base._edge))
        if self.steps is not None:
            self.steps.append(CachedStep(action, inputs, outputs, current_thread().grad))
            self.steps[-1].is_taped = is_taped

    def finish(self, result: Any) -> Any:
        """Return the cache's entry for a call that has returned `result`."""
        form = type(result) if isinstance(result, tuple | list) else None
        values = [result] if form is None else result
        if form is tuple and len(result) == 2 and type(result[1]) is tuple:
            form, values = _WITH_STATES, [result[0], *result[1]]
        elif not (form in (None, tuple, list) or hasattr(form, "_fields")):
            return _UNCACHEABLE
        if not all(isinstance(x, TensorBase) or (x is None and self.steps) for x in values):
            return _UNCACHEABLE
        returned = [self._register_of(x) for x in values]
        steps = self.steps
        if steps is None:
            return _UNCACHEABLE
        simplify(steps, self.registers, returned)
        live = set(returned)
        for step in reversed(steps):
            step.last_uses = [i for i in {*step.operands, *step.results} if i not in live]
            live.update(step.operands)
        entry = CachedCall(steps, self.registers[self.count :], returned, form)
        entry.guards = list(dict(self.guards).items())
        if len(steps) == 1 and form is None and steps[0].plan is not None:
            step = steps[0]
            if step.operands == list(range(self.count)) and step.results == returned:
                entry.only = step
        return entry


def _after(node: TrieNode, value: Any, tensors: list[Tensor], depth: int) -> TrieNode | None:
    """Descend the trie by one argument's signature. Return None if it has no signature."""
    kind: Any = type(value)
    if node.depth > MAX_TOKENS:
        return None
    if isinstance(value, TensorBase):
        x = value
        if x._is_wrapper or x._storage.export is not None:
            return None
        node = node.child(x._spec)
        if kind is not _Tensor:
            node = node.child(kind)
        if edge_of(x) is not None:
            node = node.child(_REQUIRES_GRAD)
        i = index_of(tensors, value)
        if i < len(tensors):
            node = node.child(_SAME_AS).child(i)
        tensors.append(value)  # type: ignore[arg-type]
        return node
    if kind is int or value is None or kind is str:
        return node.child(value)
    if kind is tuple or kind is list or kind is Size or kind is slice:
        parts = (value.start, value.stop, value.step) if kind is slice else value
        if depth == MAX_NESTING or (len(parts) > 0 and _is_data(parts)):
            return None
        found: TrieNode | None = node.child(kind).child(len(parts))
        for part in parts:
            found = None if found is None else _after(found, part, tensors, depth + 1)
        return found
    if kind is complex:  # whose parts may be -0.0
        return node.child(kind).child(repr(value))
    if kind is bool or kind is float or isinstance(value, np.number):
        return node.child(kind).child(value or repr(value))  # 1 is not 1.0, and 0.0 is not -0.0
    return node.child(type).child(value) if isinstance(value, _BY_IDENTITY) else None


def _is_data(parts: Sequence[Any]) -> bool:
    """Tell whether a sequence holds a tensor's elements, which seldom recur."""
    kind = type(parts[0])
    return kind is list or (len(parts) > MAX_OPTIONS and not issubclass(kind, TensorBase))


def _has_overrides(tensors: list[Tensor]) -> bool:
    """Tell whether a patch or a subclass replaces a method that a cached function may call."""
    if not tensors:
        return _class_has_overrides(Tensor)
    for x in tensors:
        if _overrides(x):
            return True
        version = type_version(x)
        if version not in _unpatched:
            if _class_has_overrides(type(x)):
                return True
            _unpatched.update([version] if version else [])
    return False


def _class_has_overrides(cls: type) -> bool:
    members = dict(vars(Tensor))
    names = [name for name, own in library_members.items() if members.get(name) is not own]
    if not _NEVER_CALLED.issuperset([*names, *_BASE_MEMBERS.intersection(members)]):
        return True
    return True in [_overrides(base) for base in cls.__mro__[: cls.__mro__.index(Tensor)]]


def _overrides(owner: object) -> bool:
    names = [name for name in vars(owner) if name in library_members or name in _BASE_MEMBERS]
    return not _NEVER_CALLED.issuperset(names)


class CallCache:
    def __init__(self, function: Any) -> None:
        self.function, self.signatures = function, Trie(CAPACITY)
        _caches.add(self)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.call_with(self.function, None, 1, [], args, kwargs)

    def call_with(
        self,
        function: Callable[..., Any],
        token: object,
        patience: int,
        tensors: list[Tensor],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Call a function that also uses these tensors. `token` stands for it and their specs.

        A signature is recorded after `patience` calls, as with changing shapes most never recur.
        """
        state = current_thread()
        if state.builder is not None or observers or _is_watched(state):
            deferral = deferral_of(state) if state.autocast is None else None  # under `vmap`
            node = None if deferral is None else self._node_for(token, args, kwargs, tensors, state)
            if deferral is None or node is None:
                return function(*args, **kwargs)
            run = functools.partial(_unless_overridden, function, tensors, args, kwargs)
            return replayed(deferral, (node, tensors), run)
        node = self._node_for(token, args, kwargs, tensors, state)
        if node is None:
            return function(*args, **kwargs)
        if type(node.value) is CachedCall:
            hit = node.value
            if not hit.holds():
                return function(*args, **kwargs)
            is_long = not state.grad and len(hit.steps) >= MANY_STEPS and state.autocast is None
            deferral = deferral_of(state) if is_long else None
            if deferral is None:
                return hit.run(tensors, state)
            return replayed(deferral, (hit, tensors), functools.partial(_run, hit, tensors, state))
        if node.value is _UNCACHEABLE:
            pass
        elif (node.value or 0) < patience:
            node.value = (node.value or 0) + 1
        elif _has_overrides(tensors):
            node.value = _UNCACHEABLE
        else:
            builder = state.builder = Builder(tensors)
            deferral = state.deferral
            try:
                result = function(*args, **kwargs)
            finally:
                state.builder = None
            if state.deferral is deferral:  # or it has paused, and the signature no longer fits
                node.value = builder.finish(result)
            return result
        return function(*args, **kwargs)

    def _node_for(
        self,
        token: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        tensors: list[Tensor],
        state: ThreadState,
    ) -> TrieNode | None:
        node: TrieNode | None = self.signatures.root().child(state.grad)
        if node is not None and token is not None:
            node = node.child(token)
        if node is not None and state.deferral is not None:  # where ops keep their plain forms
            node = node.child(_DEFERRED)
        elif node is not None and state.recorder is not None and state.recorder.takes_plans:
            node = node.child(_TRACED)
        if node is not None and state.autocast is not None:
            node = node.child(_AUTOCAST).child(state.autocast.cpu).child(state.autocast.cuda)
        for value in args:
            node = None if node is None else _after(node, value, tensors, 0)
        for name, value in kwargs.items():
            node = None if node is None else _after(node.child(dict).child(name), value, tensors, 0)
        return node


def _run(hit: CachedCall, tensors: list[Tensor], state: ThreadState) -> Any:
    return hit.run(tensors, state)


def _unless_overridden(function: Any, tensors: list[Tensor], args: Any, kwargs: Any) -> Any:
    builder = current_thread().builder
    if builder is not None and _has_overrides(tensors):
        builder.abandon()
    return function(*args, **kwargs)


def _is_watched(state: ThreadState) -> bool:
    recorder = state.recorder
    return state.interceptor is not None or (recorder is not None and not recorder.takes_plans)


def cached(function: F) -> F:
    """Put a function behind a call cache."""
    cache = CallCache(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        if handlers and has_torch_function(operands := (*args, *kwargs.values())):
            return handle_torch_function(call, operands, *args, **kwargs)
        return cache.call(args, kwargs)

    return cast(F, functools.update_wrapper(call, function))


def cached_binary(function: F) -> F:
    """Cache a function of a tensor and an operand, which treats a number like a tensor.

    The number goes to it as an immediate, so its value is no part of the signature.
    """
    cache, name = CallCache(function), function.__name__

    def call(*args: Any, **kwargs: Any) -> Any:
        if handlers and has_torch_function(operands := (*args, *kwargs.values())):
            return handle_torch_function(call, operands, *args, **kwargs)
        if len(args) == 2 and not kwargs and _takes_immediate(args[0], args[1]):
            args = (args[0], operand(name, args[1]))
        return cache.call(args, kwargs)

    return cast(F, functools.update_wrapper(call, function))


def _takes_immediate(first: Any, number: Any) -> bool:
    """Leave out an integer beside an integer tensor, as its range has to be checked."""
    kind = type(number)
    if (kind is not float and kind is not int) or not isinstance(first, TensorBase):
        return False
    x = first
    return not x._is_wrapper and (kind is float or x._spec.dtype.is_floating_point)


def opaque(function: F) -> F:
    """Make a function one step of a cached call, which runs again at each hit.

    Its results' specs must follow from its arguments', and those may hold no tensor in a container.
    """

    def call(*args: Any) -> Any:
        state = current_thread()
        builder = state.builder
        if builder is None:
            return function(*args)
        state.builder = None
        try:
            result = function(*args)
        finally:
            state.builder = builder
        builder.note(function, args, result)
        return result

    return cast(F, functools.update_wrapper(call, function))


def constant(function: F) -> F:
    """Make a function no step of a cached call, which keeps what it returned when it was built.

    If that is a tensor, the steps may use it. Its values may change from one hit to the next.
    """

    def call(*args: Any) -> Any:
        state = current_thread()
        builder, state.builder = state.builder, None
        try:
            result = function(*args)
        finally:
            state.builder = builder
        if builder is not None and isinstance(result, TensorBase):
            builder.admit(result)
        return result

    return cast(F, functools.update_wrapper(call, function))


def clear() -> None:
    for cache in list(_caches):
        cache.signatures.clear()


settings.listeners.append(clear)
