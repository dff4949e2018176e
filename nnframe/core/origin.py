"""Where an op comes from. It is read off the call stack, so it costs nothing until it is asked."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from nnframe.core import edits
from nnframe.errors import users_line

F = TypeVar("F", bound=Callable[..., Any])
Role = Literal["op", "layer", "backward", "optimizer", "launch"]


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


_roles: dict[CodeType, Role] = {}
_paths: WeakKeyDictionary[Any, tuple[int, dict[int, str]]] = WeakKeyDictionary()


def landmark(role: Role) -> Callable[[F], F]:
    """Mark a function, so that its frames are recognised and their variables can be read."""

    def mark(function: F) -> F:
        _roles[function.__code__] = role
        return function

    return mark


def landmarks(frame: FrameType | None) -> Iterator[tuple[Role, dict[str, Any]]]:
    """From the innermost outwards."""
    while frame is not None:
        if role := _roles.get(frame.f_code):
            yield role, frame.f_locals
        frame = frame.f_back


def layer_name(root: Any, module: Any) -> str:
    """Its path from the root, and its class."""
    if _paths.get(root, (None,))[0] != edits.count:
        _paths[root] = edits.count, {id(part): path for path, part in root.named_modules()}
    path, kind = _paths[root][1].get(id(module)), type(module).__name__
    return f"{path} ({kind})" if path else kind


def here() -> Origin:
    found: dict[Role, list[Any]] = defaultdict(list)
    for role, variables in landmarks(sys._getframe()):
        found[role].append(variables.get({"op": "op", "backward": "node"}.get(role, "self")))
        if role == "backward" and not found["layer"]:
            node = found[role][0]
            made = node and (node.origin or Origin(node.name(), line=users_line()))
            return (made or Origin(line=users_line()))._replace(phase=role)
        if role == "optimizer" and not found["layer"]:
            return Origin(type(found[role][0]).__name__, line=users_line(), phase=role)
    op, layers = found["op"][-1].name if found["op"] else "", found["layer"]
    if not layers:
        return Origin(op, "", users_line())
    root, phase = layers[-1], "forward"
    if found["backward"]:  # it runs a checkpointed part again, outside the model's own call
        roots = (model for model, (_, paths) in list(_paths.items()) if paths.get(id(layers[0])))
        root, phase = next(roots, root), "backward"
    return Origin(op, layer_name(root, layers[0]), users_line(), phase, id(root))
