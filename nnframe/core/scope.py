"""Where an op comes from: its layer, its phase of the step, and the user's line.

Layers and ops open a scope only while a recorder or an observer may ask.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from nnframe.core import edits
from nnframe.core.modes import Autocast, current_thread, observers, thread
from nnframe.errors import users_line

Kind = Literal["op", "layer", "backward", "optimizer"]


class Origin(NamedTuple):
    op: str = ""  # in the backward pass, the one that is differentiated
    layer: str = ""
    line: str = ""
    phase: str = "forward"
    model: int = 0  # the id of the module that the layer's path starts from

    @property
    def maker(self) -> str:
        return f"the gradient of {self.op}" if self.op and self.phase == "backward" else self.op

    def __str__(self) -> str:
        layer, line = self.layer and f" of {self.layer}", self.line and f", at {self.line}"
        return f"the {self.phase}{' pass' * (self.phase != 'optimizer')}{layer}{line}"


class Scope:
    """A block in which `subject` runs: an op, a module, a node of the tape or an optimizer."""

    def __init__(self, kind: Kind, subject: Any = None) -> None:
        self.kind, self.subject = kind, subject

    def __enter__(self) -> Scope:
        self.state = current_thread()
        self.outer, self.state.scope = self.state.scope, self
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.state.scope = self.outer


class Phase:
    """The scope of a backward pass or an optimizer's step, with a grad mode and no autocast."""

    def begin(self, kind: Kind, subject: Any, grad: bool) -> None:
        state = current_thread()
        self.state, self.stack, self.had_grad, self.outer = state, None, state.grad, state.scope
        scope = Scope.__new__(Scope)
        scope.kind, scope.subject, scope.outer = kind, subject, state.scope
        state.scope, state.grad = scope, grad
        if state.autocast is not None:
            self.stack = state.stack
            state.set_stack(tuple([x for x in state.stack if not isinstance(x, Autocast)]))

    def end(self) -> None:
        self.state.scope, self.state.grad = self.outer, self.had_grad
        if self.stack is not None:
            self.state.set_stack(self.stack)


def are_scopes_wanted() -> bool:
    return thread.recorder is not None or bool(observers)


_paths: WeakKeyDictionary[Any, tuple[int, dict[int, str]]] = WeakKeyDictionary()


def layer_name(root: Any, module: Any) -> str:
    """Return a module's path from the root, and its class."""
    if _paths.get(root, (None,))[0] != edits.count:
        _paths[root] = edits.count, {id(part): path for path, part in root.named_modules()}
    path, kind = _paths[root][1].get(id(module)), type(module).__name__
    return f"{path} ({kind})" if path else kind


def _outwards() -> Iterator[Scope]:
    scope = thread.scope
    while scope is not None:
        yield scope
        scope = scope.outer


def current_origin() -> Origin:
    op, layers, phase = "", list[Any](), "forward"
    for scope in _outwards():
        kind, subject = scope.kind, scope.subject
        if kind == "op":
            op = subject.name
        elif kind == "layer":
            layers.append(subject)
        elif layers:  # such as a checkpointed part that backward runs again
            phase = "backward" if kind == "backward" else phase
        elif kind == "optimizer":
            return Origin(type(subject).__name__, line=users_line(), phase=kind)
        elif subject is not None and subject.origin is not None:
            return Origin(*subject.origin)._replace(phase=kind)
        else:
            return Origin(subject.name() if subject else "", line=users_line(), phase=kind)
    if not layers:
        return Origin(op, "", users_line())
    root = layers[-1]
    if phase == "backward":  # the model's own call has ended
        roots = (model for model, (_, paths) in list(_paths.items()) if paths.get(id(layers[0])))
        root = next(roots, root)
    return Origin(op, layer_name(root, layers[0]), users_line(), phase, id(root))


def origin_of(op: str) -> Origin | None:
    """Return the origin for a node that no op made, if a recorder or an observer is active."""
    return current_origin()._replace(op=op) if are_scopes_wanted() else None
