"""Hooks that run around an optimizer's step: its own, and those for all optimizers."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from nnframe.nn.modules.hooks import Hook, RemovableHandle, register

PRE, POST = "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"  # attributes, once in use
_pre_hooks: OrderedDict[int, Hook] = OrderedDict()
_post_hooks: OrderedDict[int, Hook] = OrderedDict()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` before each step. It may return new arguments."""
    return register(_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` after each step of any optimizer."""
    return register(_post_hooks, hook)


def run_between_hooks(step: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
    """Call `step`, whose first argument is the optimizer."""
    optimizer, own = args[0], vars(args[0])
    if _pre_hooks or PRE in own:
        for hook in (*_pre_hooks.values(), *own.get(PRE, {}).values()):
            args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
    result = step(*args, **kwargs)
    for hook in (*own.get(POST, {}).values(), *_post_hooks.values()):
        hook(optimizer, args, kwargs)
    return result


def with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a class's `step`. One that a subclass calls through `super()` runs no hooks again."""

    @functools.wraps(step)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        own = self.__dict__
        if (_post_hooks or _pre_hooks or POST in own or PRE in own) and type(self).step is hooked:
            return run_between_hooks(step, (self, *args), kwargs)
        return step(self, *args, **kwargs)

    return hooked
