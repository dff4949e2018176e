"""Modules that were pickled before Module had registries."""

from __future__ import annotations

from typing import Any

from nnframe.nn.modules.calling import COMPUTED
from nnframe.nn.modules.module import Module
from nnframe.nn.utils.parametrizations import accept_older_keys


def upgrade_module(module: Module, state: dict[str, Any]) -> None:
    """Restore a module that kept its members and its hooks among its plain attributes."""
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
