"""`nf.compile`, and the cache of traces behind it."""

from __future__ import annotations

import functools
import os
import warnings
from collections import deque
from collections.abc import Callable, Hashable
from itertools import zip_longest
from types import MethodType
from typing import Any, TypeVar, overload

from nnframe.compiler.capture.cache_entry import CacheEntry, fingerprint
from nnframe.compiler.capture.signature import signature
from nnframe.compiler.capture.tracing import Inputs, NewOptimizerState, Tracing, can_be_input
from nnframe.compiler.explain import describe
from nnframe.core import settings
from nnframe.core.modes import is_tracing, observers, thread
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, TraceError, refuse
from nnframe.nn.modules.module import Module

M = TypeVar("M", bound=Module)
RECOMPILE_LIMIT = 8  # this many traces within three times as many calls earn a warning


def is_unfolded() -> bool:
    """Return whether compiled functions run eagerly, as some mode has to see each op."""
    if thread.interceptor is not None:
        return True
    return is_tracing() or bool(observers and any(x.runs_eagerly for x in observers))


class Compiled:
    """A function that is traced once for each signature and state, and then replayed."""

    def __init__(self, function: Callable[..., Any], check: bool, cache_size: int) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._check, self._cache_size = function, check, cache_size
        self._entries: dict[Hashable, list[CacheEntry]] = {}
        self._used: dict[CacheEntry, tuple[int, Hashable]] = {}  # each one's last call, and its key
        self._inputs: Inputs = {}
        self._calls = 0
        self._traced_at: deque[int] = deque(maxlen=RECOMPILE_LIMIT)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_unfolded():
            return self._function(*args, **kwargs)
        arguments: list[Tensor] = []
        parts = [signature(x, arguments) for x in args]
        parts.append(signature(kwargs, arguments) if kwargs else None)
        return self._call(parts, arguments, args, kwargs)

    def _call(
        self, parts: list[Any], arguments: list[Tensor], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """Run a call, given the signatures of all that can vary and the tensors in it."""
        self._calls += 1
        key = (thread.grad, thread.autocast, settings.current, *parts)
        for entry in self._entries.get(key, ()):
            if isinstance(tensors := entry.bind(arguments), list):
                if self._check:
                    _compare(
                        entry,
                        self._trace(args, kwargs, {place.key: place for place in entry.inputs}),
                    )
                break
        else:
            try:
                entry = self._add(key, args, kwargs, arguments)
            except NewOptimizerState:
                return self._function(*args, **kwargs)
            if not isinstance(tensors := entry.bind(arguments), list):
                raise TraceError(f"compile: while it was traced, {self._cause(key, arguments)}.")
        self._used[entry] = (self._calls, key)
        if entry.is_aliased(tensors):
            message = "compile: this call runs eagerly: it writes a tensor that it gets twice."
            warnings.warn(message, stacklevel=3)
            return self._function(*args, **kwargs)
        return entry.run(tensors, args, kwargs)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: Inputs) -> Tracing:
        signature(
            (args, kwargs, [place.get() for place in inputs.values()]), given := list[Tensor]()
        )
        trace = Tracing(inputs, given)
        trace.run(self._function, args, kwargs)
        return trace

    def _add(
        self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any], arguments: list[Tensor]
    ) -> CacheEntry:
        cause = self._cause(key, arguments)
        while (trace := self._trace(args, kwargs, self._inputs)).new_inputs:
            self._inputs |= trace.new_inputs
        entry = CacheEntry(trace, self._check)
        if len(self._used) >= self._cache_size:
            oldest = min(self._used, key=lambda entry: self._used[entry][0])
            self._entries[old_key := self._used.pop(oldest)[1]].remove(oldest)
            if not self._entries[old_key]:
                del self._entries[old_key]
        self._entries.setdefault(key, []).insert(0, entry)
        self._used[entry] = (self._calls, key)
        self._traced_at.append(self._calls)
        if (
            len(self._traced_at) == RECOMPILE_LIMIT
            and self._calls - self._traced_at[0] < 3 * RECOMPILE_LIMIT
        ):
            self._traced_at = deque(maxlen=0)  # once is enough
            warnings.warn(
                f"compile: {self._name} keeps being traced again, which is slower than eager mode. "
                f"This time, {cause}. Pass changing numbers as tensors, and pad to few shapes.",
                stacklevel=4,
            )
        return entry

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def _cause(self, key: Any, arguments: list[Tensor]) -> str:
        """Return why no trace fits. A tensor that was swapped for another becomes an input."""
        if key not in self._entries:
            last: Any = max(self._used.values(), key=lambda use: use[0], default=(0, key))[1]
            names = [
                "grad mode",
                "autocast",
                "a setting",
                *(f"argument {i}" for i in range(len(key) - 4)),
                "a keyword",
            ]
            changes = (
                f"{name} went from {a} to {b}" for name, a, b in zip(names, last, key) if a != b
            )
            return next(changes, "it has other arguments")
        failure = self._entries[key][0].bind(arguments)
        if not isinstance(failure, tuple):
            return str(failure)
        place, old = failure
        if can_be_input(old) and can_be_input(place.get()):
            self._inputs[place.key] = place
            return f"{place.name} is another tensor"
        return f"{place.name} went from {old!r:.60} to {place.get()!r:.60}"

    def clear_cache(self) -> None:
        """Forget all traces, and free their memory."""
        self._entries.clear()
        self._used.clear()

    def _last_step(self) -> CacheEntry | None:
        return max(self._used, key=lambda entry: self._used[entry][0], default=None)

    def explain(self, passes: bool = False) -> None:
        """Print the program of the last call: its launches, kernels and memory.

        With `passes`, print it also as it was before each pass.
        """
        if (entry := self._last_step()) is None:
            print(f"{self._name} has no trace yet. Call it first.")
            return
        print(
            f"{self._name}: the last used of {len(self._used)} trace(s)",
            *describe(entry.executable, passes),
            sep="\n",
        )
        if entry.reverse.reaches:
            print("its backward:", *describe(entry.reverse.executable, passes), sep="\n")


def _compare(entry: CacheEntry, trace: Tracing) -> None:
    for i, (old, new) in enumerate(zip_longest(entry.fingerprint, fingerprint(trace))):
        if old != new:
            where = f"at {trace.lines[i]}" if i < len(trace.lines) else "in what it returns"
            raise TraceError(
                f"compile: the function no longer does what was traced; it first differs {where}. "
                "A Python value there has changed. Pass it as an argument or keep it in a tensor."
            )


def _compiled_module(module: Module, check: bool, cache_size: int) -> Module:
    """Return a module that shares this one's attributes, and whose call is compiled."""
    call = Compiled(module, check, cache_size)
    members = {
        "__call__": staticmethod(call),
        "__reduce_ex__": lambda self, protocol: (_compiled_module, (module, check, cache_size)),
        "_orig_mod": module,
        "explain": call.explain,
        "_last_step": call._last_step,
        "clear_cache": call.clear_cache,
    }
    handle: Module = object.__new__(type(type(module).__name__, (type(module),), members))
    object.__setattr__(handle, "__dict__", vars(module))
    return handle


@overload
def compile(model: M, **options: Any) -> M: ...
@overload
def compile(model: Callable[..., Any], **options: Any) -> Compiled: ...
@overload
def compile(**options: Any) -> Callable[[Callable[..., Any]], Any]: ...
def compile(
    model: Callable[..., Any] | None = None,
    *,
    check: bool | None = None,
    cache_size: int = 32,
    disable: bool = False,
    **hints: Any,
) -> Any:
    """Trace a function or a module once, and replay it as one optimised program.

    The function may hold a whole training step, backward and optimizer included. With `check`, or
    the variable NNFRAME_CHECK_COMPILE=1, each call also traces again and raises if anything
    differs. `mode`, `fullgraph` and `dynamic` are accepted and ignored.
    """
    refuse("compile", **dict.fromkeys(hints.keys() - {"mode", "fullgraph", "dynamic"}, True))
    if model is None:
        return functools.partial(compile, check=check, cache_size=cache_size, disable=disable)
    if not callable(model):
        raise DTypeError(f"compile: expected a function or a module, not {type(model).__name__}.")
    if cache_size < 1:
        raise ArgumentError(f"compile: cache_size must be at least 1, not {cache_size}.")
    if disable:
        return model
    check = os.environ.get("NNFRAME_CHECK_COMPILE") == "1" if check is None else check
    if isinstance(model, Module):
        return _compiled_module(model, check, cache_size)
    return Compiled(model, check, cache_size)
