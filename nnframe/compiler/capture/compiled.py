"""`nf.compile`: the user's Python runs at every call, and only the tensor work is replayed."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from types import MethodType
from typing import Any, TypeVar, overload

from nnframe.compiler.capture.cache import DEFAULT_CAPACITY, ProgramCache
from nnframe.compiler.explain import describe_call
from nnframe.errors import ArgumentError, DTypeError, refuse
from nnframe.nn.modules.module import Module

M = TypeVar("M", bound=Module)
Options = tuple[int, bool, bool]  # cache_size, check and fullgraph
_HINTS = {"backend", "mode", "dynamic", "options", "name", "recompile_limit", "isolate_recompiles"}


class Compiled:
    """A function whose launches are deferred, and replayed as programs where they recur."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options, self._cache = function, options, ProgramCache(*options)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._cache.call(self._function, args, kwargs)

    def __reduce__(self) -> Any:
        """A copy has no programs. A decorated function is found by its name, like any other."""
        name = getattr(self, "__qualname__", "")
        with suppress(AttributeError, KeyError):
            if attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        return Compiled, (self._function, self._options)

    def clear_cache(self) -> None:
        """Forget all programs, and free their memory."""
        self._cache.clear()

    def explain(self, passes: bool = False) -> None:
        """Print the last call's segments: their launches and memory, and the lines that end them.

        With `passes`, print each program also as it was before each pass.
        """
        name = getattr(self._function, "__name__", type(self._function).__name__)
        print(*describe_call(name, self._cache, passes), sep="\n")


def _compiled_module(
    module: Module, check: bool, cache_size: int, fullgraph: bool = False
) -> Module:
    """Return a module that shares this one's attributes, and whose call is compiled.

    Pickles name this function, with these arguments.
    """
    call, arguments = (
        Compiled(module, (cache_size, check, fullgraph)),
        (check, cache_size, fullgraph),
    )
    members = {
        "__call__": staticmethod(call),
        "__reduce_ex__": lambda self, protocol: (_compiled_module, (module, *arguments)),
        "_orig_mod": module,
        "_compiled_call_impl": staticmethod(call),
        "explain": call.explain,
        "clear_cache": call.clear_cache,
    }
    handle: Module = object.__new__(type(type(module).__name__, (type(module),), members))
    object.__setattr__(handle, "__dict__", vars(module))
    return handle


def cache_of(subject: object) -> ProgramCache | None:
    """Return the programs of a compiled function, method or module."""
    call = getattr(subject, "_compiled_call_impl", None) or getattr(subject, "__func__", subject)
    return call._cache if isinstance(call, Compiled) else None


@overload
def compile(model: M, **options: Any) -> M: ...
@overload
def compile(model: Callable[..., Any], **options: Any) -> Compiled: ...
@overload
def compile(**options: Any) -> Callable[[Callable[..., Any]], Any]: ...
def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    check: bool | None = None,
    cache_size: int = DEFAULT_CAPACITY,
    disable: bool = False,
    **hints: Any,
) -> Any:
    """Return a function or a module that does what this one does, with its tensor work compiled.

    The function may hold a whole training step, backward and optimizer included. `fullgraph` makes
    a graph break an error. With `check`, or the variable NNFRAME_CHECK_COMPILE=1, each program also
    runs op by op, and raises if the two differ. `backend`, `mode`, `dynamic` and PyTorch's other
    hints change no result, and are ignored.
    """
    refuse("compile", **dict.fromkeys(hints.keys() - _HINTS, True))
    if model is None:
        return functools.partial(
            compile, fullgraph=fullgraph, check=check, cache_size=cache_size, disable=disable
        )
    if not callable(model):
        raise DTypeError(f"compile: expected a function or a module, not {type(model).__name__}.")
    if cache_size < 1:
        raise ArgumentError(f"compile: cache_size must be at least 1, not {cache_size}.")
    if disable:
        return model
    check = os.environ.get("NNFRAME_CHECK_COMPILE") == "1" if check is None else check
    if isinstance(model, Module):
        return _compiled_module(model, check, cache_size, fullgraph)
    return Compiled(model, (cache_size, check, fullgraph))
