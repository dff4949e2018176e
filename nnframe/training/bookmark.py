"""Undoing the side effects of forward passes that the user has not asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FunctionType
from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.nn.modules.module import Module
from nnframe.ops.random import Generator
from nnframe.training.checkpoint.extra_state import may_hold_state
from nnframe.training.checkpoint.rng_state import RngState
from nnframe.utils.containers import ContainerSnapshot, attributes_of

MAX_ELEMENTS = 1 << 20  # a larger tensor outside a module is data, and is not copied


class _Variables:
    """A snapshot of the closure of a function, and of the globals that it names."""

    def __init__(self, function: object) -> None:
        self.cells, self.scope, self.named = list[Any](), dict[str, Any](), dict[str, Any]()
        if isinstance(function, FunctionType):
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # the variable has no value yet
                    self.cells.append((cell, cell.cell_contents))
            self.scope = scope = function.__globals__
            self.named = {x: scope[x] for x in function.__code__.co_names if x in scope}
        self.values = [*self.named.values(), *(value for _, value in self.cells)]

    def restore(self) -> None:
        for cell, value in self.cells:
            cell.cell_contents = value
        self.scope.update(self.named)


def _restore_attributes(owner: object, before: dict[str, Any]) -> None:
    for name in vars(owner).keys() - before.keys():
        delattr(owner, name)
    for name, value in before.items():
        if getattr(owner, name, None) is not value:
            setattr(owner, name, value)


def bookmark(modules: Iterable[Module], criterion: object = None) -> Callable[[], None]:
    """Return a function that undoes what forward passes do from now on to the modules' state.

    That covers the variables of `criterion`, a loss or a step, and the objects in them.
    """
    variables = _Variables(getattr(criterion, "__func__", criterion))
    outer = [getattr(criterion, "__self__", criterion), *variables.values]
    roots = [*modules, *(x for x in outer if isinstance(x, Module))]
    layers = {layer for root in roots for layer in root.modules()}
    objects = [x for x in outer if may_hold_state(x) and not isinstance(x, Module)]
    outer += [value for x in objects for value in vars(x).values()]

    attributes: list[tuple[object, dict[str, Any]]] = [(x, dict(vars(x))) for x in objects]
    attributes += [(x, vars(x) | dict(x.named_buffers(recurse=False))) for x in layers]
    in_layers, outside = ContainerSnapshot(attributes_of(layers)), ContainerSnapshot(outer, depth=1)
    held = [*in_layers.leaves, *(x for layer in layers for x in layer.buffers(recurse=False))]
    held += [x for x in outside.leaves if not isinstance(x, Tensor) or x.numel() <= MAX_ELEMENTS]
    tensors = [
        (x, x._storage.version, x.detach().clone())
        for x in (x._state if isinstance(x, Generator) else x for x in held)
        if type(x) is Tensor and not x.requires_grad
    ]
    randomness = RngState().state_dict()

    def undo() -> None:
        for owner, before in attributes:
            _restore_attributes(owner, before)
        for snapshot in variables, in_layers, outside:
            snapshot.restore()
        for x, version, copy in tensors:
            if x._storage.version != version:
                x.copy_(copy)
        RngState().load_state_dict(randomness)

    return undo
