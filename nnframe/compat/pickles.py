"""Migrations for objects that earlier releases pickled.

A pickle names each class by the Python module that defined it. For those that have since moved, an
import hook answers with a stand-in that finds the name in its present home.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnframe.nn.modules.module import Module

_LAYERS = """attention containers conv linear loss module norm padding resizing rnn rnn_cells
stateless transformer transformer_layers wrapper"""

MOVED = {f"nnframe.nn.{name}": "nnframe.nn" for name in _LAYERS.split()} | {
    "nnframe.nn.hooks": __name__,
}


class _MovedModules:
    """The finder and loader of the stand-ins. It is asked last, so a real module comes first."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(MOVED[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, name)


def install() -> None:
    sys.meta_path.append(_MovedModules())


def upgrade_module(module: Module, state: dict[str, Any]) -> None:
    """Restore a module that kept its members and its hooks among its plain attributes."""
    from nnframe.nn.modules.module import COMPUTED, Module
    from nnframe.nn.utils.parametrizations import accept_older_keys

    Module.__init__(module)
    persistent, hooks = state.pop("_persistent", {}), state.pop("_hooks", ())
    computed, former_keys = state.pop("_computed", {}), state.pop("_former_keys", {})
    for name, value in state.items():
        if name in persistent:
            module.register_buffer(name, value, persistent[name])
        elif value is None and name.isdigit():
            module.add_module(name, None)
        else:
            Module.__setattr__(module, name, value)
    if computed:
        vars(module)[COMPUTED] = computed
    for spectral_norm in filter(callable, computed.values()):
        module.register_forward_pre_hook(spectral_norm)
    for name in {key[:-2] for key in former_keys}:
        accept_older_keys(module, name)
    for hook in hooks:
        hook.register_with(module)


class Hook:
    """A module's hook, as it was pickled."""

    when: str
    function: Any
    with_kwargs: bool
    always_call: bool

    def register_with(self, module: Module) -> None:
        if self.when == "before":
            handle = module.register_forward_pre_hook(self.function, with_kwargs=self.with_kwargs)
        elif self.when == "after":
            options = {"with_kwargs": self.with_kwargs, "always_call": self.always_call}
            handle = module.register_forward_hook(self.function, **options)
        elif self.when == "before backward":
            handle = module.register_full_backward_pre_hook(self.function)
        else:
            handle = module.register_full_backward_hook(self.function)
        self.remove = handle.remove
