"""Undoing the side effects of forward passes that the user has not asked for."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from operator import is_
from types import FunctionType
from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.nn.modules.module import Module
from nnframe.ops.random import Generator
from nnframe.training.checkpoint.extra_state import may_hold_state
from nnframe.training.checkpoint.rng_state import RngState

MAX_ELEMENTS = 1 << 20  # a larger tensor outside a module is data, and is not copied


def _are_same(now: Collection[Any], before: Collection[Any]) -> bool:
    return len(now) == len(before) and all(map(is_, now, before))


def bookmark(modules: Iterable[Module], criterion: object = None) -> Callable[[], None]:
    """Return a function that undoes what forward passes do from now on to the modules' state.

    That covers the variables of `criterion`, a loss or a step, and the objects in them.
    """
    layers = [layer for module in modules for layer in module.modules()]
    cells, scope, named = list[tuple[Any, Any]](), dict[str, Any](), dict[str, Any]()
    if isinstance(function := getattr(criterion, "__func__", criterion), FunctionType):
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                cells.append((cell, cell.cell_contents))
        scope = function.__globals__
        named = {name: scope[name] for name in function.__code__.co_names if name in scope}
    outer = [getattr(criterion, "__self__", criterion), *named.values(), *(x for _, x in cells)]
    layers += [layer for x in outer if isinstance(x, Module) for layer in x.modules()]
    owners: list[tuple[Any, dict[str, Any]]]
    owners = [(x, dict(vars(x)) | dict(x.named_buffers(recurse=False))) for x in set(layers)]
    values = [x for _, before in owners for x in before.values()]
    for x in [x for x in outer if may_hold_state(x) and not isinstance(x, Module)]:
        owners.append((x, dict(vars(x))))
        outer += vars(x).values()
    lists = [(x, x.copy()) for x in values + outer if type(x) in (list, deque)]
    dicts = [(x, x.copy()) for x in outer if isinstance(x, dict)]
    held = [y for x in values for y in (x if isinstance(x, list | tuple) else [x])]
    held += [x for x in outer if not isinstance(x, Tensor) or x.numel() <= MAX_ELEMENTS]
    tensors = [
        (x, x._storage.version, x.detach().clone())
        for x in (x._state if isinstance(x, Generator) else x for x in held)
        if type(x) is Tensor and not x.requires_grad
    ]
    randomness = RngState().state_dict()

    def undo() -> None:
        for cell, value in cells:
            cell.cell_contents = value
        scope.update(named)
        for owner, before in owners:
            for name in vars(owner).keys() - before.keys():
                delattr(owner, name)
            for name, value in before.items():
                if getattr(owner, name, None) is not value:
                    setattr(owner, name, value)
        for entries, old in lists:
            if not _are_same(entries, old):
                entries.clear()
                entries.extend(old)
        for mapping, old in dicts:
            if not _are_same([*mapping, *mapping.values()], [*old, *old.values()]):
                mapping.clear()
                mapping.update(old)
        for x, version, copy in tensors:
            if x._storage.version != version:
                x.copy_(copy)
        RngState().load_state_dict(randomness)

    return undo
