"""Calling a module, and reading its members: the two things that a forward pass does most."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnframe._utils.lazy_import import MissingNameError
from nnframe.core.caching.effect_cache import deferral_of
from nnframe.core.modes import current_thread, observers
from nnframe.core.runtime.capi import attributes_of, entries_of
from nnframe.core.scope import Scope, layer_name
from nnframe.errors import Error
from nnframe.nn.modules.hooks import forward_with_hooks
from nnframe.nn.modules.registry import Registry
from nnframe.nn.modules.signature import UNCACHED, forward_cached, has_hooks

if TYPE_CHECKING:
    from nnframe.nn.modules.module import Module

COMPILED = "_compiled_call_impl"  # the attribute that `Module.compile` sets
COMPUTED = "_Module__computed"  # the attribute that holds parametrized tensors, if there are any
_Registry = Registry


def call_module(self: Module, *args: Any, **kwargs: Any) -> Any:
    """Run `forward`, between the module's hooks if it has any."""
    own = _initialised(self, "forward")
    if COMPILED in own:
        return own[COMPILED](self, own, args, kwargs)
    return run_module(self, own, args, kwargs)


def run_module(
    self: Module, own: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    state = current_thread()
    recorder = state.recorder
    try:
        deferral = deferral_of(state)
        if observers or (recorder is not None and deferral is None):
            if recorder is not None:
                recorder.enters(self)
            with Scope("layer", self):
                return forward_with_hooks(self, args, kwargs)
        result = UNCACHED if deferral is None else forward_cached(self, args, kwargs)
        if result is not UNCACHED:
            return result
        if has_hooks(own):
            return forward_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)
    except Error as error:
        _name_layer(error, self)
        raise


def _name_layer(error: Error, outer: Module) -> None:
    """Name the innermost layer that the error came through, by its path from the outermost."""
    culprit = vars(error).setdefault("_module", outer)
    if error.layer is None or any(part is culprit for part in outer.modules()):
        error.layer = layer_name(outer, culprit)


def find_member(self: Module, name: str) -> Any:
    """Return the parameter, child, buffer or computed tensor of this name."""
    own = _initialised(self, name)
    for registry in ("_parameters", "_modules", "_buffers"):
        members = own[registry]
        if type(members) is _Registry:
            entries = entries_of(members)
            if name in entries:
                return entries[name]
        elif name in members:
            return members[name]
    if name in own.get(COMPUTED, ()):
        return own[COMPUTED][name].value(self)
    if isinstance(descriptor := getattr(type(self), name, None), property):
        return descriptor.__get__(self)  # raises the property's own AttributeError again
    raise MissingNameError(type(self).__name__, name, self.__dir__)


def _initialised(module: Module, wanted: str) -> dict[str, Any]:
    own = attributes_of(module)
    if "_modules" not in own:
        raise AttributeError(
            f"{type(module).__name__} has no attribute {wanted!r}, as Module.__init__() has not "
            "run. Call super().__init__() first."
        )
    return own
