"""Forward mode under `no_grad`, which stops gradients and lets tangents pass.

Tangents travel on the tape. So an op on a tensor that may have one is taped even there, behind a
`Fork`, which only a `jvp` crosses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnframe._utils.pytree import tree_map_only
from nnframe.core.dispatch import apply
from nnframe.core.modes import ForwardMode, Interceptor, current_thread, is_transposing, using
from nnframe.core.node import Edge, Leaf, Node, next_serial
from nnframe.core.op import Op
from nnframe.core.primitives import ASSIGN
from nnframe.core.tensor import Tensor
from nnframe.core.writes import write
from nnframe.errors import AutogradError, users_call


class Fork(Node):
    """Leads a tensor's gradient along one edge, and takes its tangent from another."""

    def __init__(self, x: Tensor, reverse: Edge | None, forward: Edge | None) -> None:
        super().__init__((reverse, forward), (x._spec,))

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        return [None, *grads] if is_transposing() else [*grads, None]


class _Untaped(Fork):
    """The result of an op under `no_grad`, whose tangent has no gradient either."""

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        if not is_transposing() or (grad := grads[0]) is None:
            return [*grads, None]
        alias = grad.detach()
        alias._edge = _Transposed((grad._current_edge(),), (grad._spec,)), 0
        return [None, alias]


class _Transposed(Node):
    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        return [g if g is None or g._is_wrapper else _off_tape(g, g.detach()) for g in grads]


def _off_tape(y: Tensor, alias: Tensor | None = None) -> Tensor:
    """Hide a new result's history from gradients."""
    result = y if alias is None else alias
    if (edge := y._current_edge()) is not None:
        if y._is_wrapper:
            raise _refused("gives a sparse tensor")
        result._edge = _Untaped(y, None, edge), 0
    return result


def _refused(what: str) -> AutogradError:
    return AutogradError(
        f"forward mode: under no_grad, {users_call()} {what}, and a tangent cannot follow that. "
        "Do it outside no_grad, or stop the tangents by .detach()."
    )


def _intercept(
    began: int, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None
) -> Any:
    edges = [x._current_edge() for x in (*inputs, into) if isinstance(x, Tensor)]
    is_carried = any(e and type(e[0]) is not Leaf and abs(e[0].serial) > began for e in edges)
    if current_thread().grad or op is ASSIGN or not is_carried:
        return apply(op, inputs, attrs, into)
    with using(grad=True):
        if into is None:
            return tree_map_only(Tensor, _off_tape, apply(op, inputs, attrs))
        base = into if into._base is None else into._base
        if (before := base._edge) and type(before[0]) is Leaf:
            raise _refused("writes to a leaf that requires grad")
        write(into, op, inputs, attrs)
    if base._edge is not before:
        base._edge = _Untaped(base, before, base._edge), 0
    return into.detach()


def forward_mode() -> ForwardMode:
    """Return the mode in which whatever is taped from now on may have a tangent."""
    return ForwardMode(Interceptor(partial(_intercept, next_serial())))


def active_guard() -> Interceptor | None:
    """Return the interceptor of a `no_grad` block inside forward mode, if this is in one."""
    state = current_thread()
    if state.grad or state.interceptor is None:
        return None
    guards = (mode.guard for mode in state.stack if isinstance(mode, ForwardMode))
    return next((guard for guard in guards if guard in state.stack), None)


def with_tangents(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function that makes nodes by itself, in a block that has an `active_guard`."""
    with using(without=active_guard(), grad=True):
        result = function(*args, **kwargs)
    return tree_map_only(Tensor, lambda y: _off_tape(y, y.detach()), result)
