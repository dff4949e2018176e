"""Dual tensors. Their tangents follow from the tape, when `unpack_dual` asks for one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nnframe._utils.lazy_import import explain_missing
from nnframe.autograd.products import TapedVjp, or_zeros
from nnframe.autograd.tangents import Fork, active_guard, forward_mode
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.modes import (
    BackwardListener,
    Deferral,
    ForwardMode,
    Mode,
    Recorder,
    Transposing,
    current_thread,
    using,
)
from nnframe.core.node import Edge, Node
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError, DTypeError, ShapeError

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]
__getattr__ = explain_missing(__name__, __all__)


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


class _Unpacking(Mode):
    """The backward passes under way are those of `unpack_dual`."""


class _Level(BackwardListener):
    def __init__(self) -> None:
        self.mode, self.thread = forward_mode(), current_thread()
        self.tangents: dict[Edge, Tensor] = {}
        self.stale: set[Edge] = set()  # those that a backward pass off the tape has followed

    def fence(self) -> None:
        state = current_thread()
        is_users = not any(isinstance(mode, _Unpacking) for mode in state.stack)
        if state is self.thread and is_users and not state.grad:
            self.stale.update(self.tangents)


def _level(op: str, level: int | None) -> _Level | None:
    if level not in (None, 0):
        raise ArgumentError(f"{op}: the only level is 0, not {level}.")
    stack = current_thread().stack
    found = next((mode for mode in stack if isinstance(mode, _Level)), None)
    for mode in stack[stack.index(found.mode) + 1 :] if found else ():
        if isinstance(mode, ForwardMode):
            raise _nested(op)
        if isinstance(mode, Recorder) and not isinstance(mode, Deferral):
            raise AutogradError(f"{op}: under vmap, the dual level must begin inside the function.")
    return found


def _nested(op: str) -> AutogradError:
    return AutogradError(f"{op}: a dual level does not nest with forward mode. Nest func.jvp.")


@contextmanager
def dual_level() -> Iterator[int]:
    """Keep tangents for the length of a block."""
    state, level = current_thread(), _Level()
    if any(isinstance(mode, ForwardMode) for mode in state.stack):
        raise _nested("dual_level")
    with level, using(level, level.mode, None if state.grad else level.mode.guard):
        yield 0


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """Return an alias of `tensor` that has this tangent."""
    if (own := _level("make_dual", level)) is None:
        raise AutogradError("make_dual: call it inside `with forward_ad.dual_level():`.")
    if not (isinstance(tensor, Tensor) and isinstance(tangent, Tensor)):
        raise not_a_tensor("make_dual", tensor, tangent)
    if not (tensor.dtype.is_inexact and tangent.dtype.is_inexact):
        raise DTypeError(
            f"make_dual: expected floating-point tensors, not {tensor._spec} and {tangent._spec}."
        )
    if tangent.shape != tensor.shape:
        raise ShapeError(f"make_dual: a {tensor._spec} tensor has a {tangent._spec} tangent.")
    dual, source = tensor.detach(), (Node((), (tensor._spec,)), 0)
    own.tangents[source] = tangent
    dual._edge = Fork(dual, tensor._current_edge() if own.thread.grad else None, source), 0
    return dual


def _sources(edge: Edge | None, level: _Level) -> tuple[list[Edge], bool]:
    """Return the tangents that the tape leads to, and whether it leads to a leaf as well."""
    seen, edges, has_leaf = dict[Edge, None](), [edge], False
    while edges:
        if (edge := edges.pop()) and edge not in seen:
            seen[edge] = None
            has_leaf = has_leaf or not (edge[0].edges or edge in level.tangents)
            edges += edge[0].edges
    return [edge for edge in seen if edge in level.tangents], has_leaf


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """Return a tensor's value without a tangent, and its tangent, which is None if it has none."""
    if (own := _level("unpack_dual", level)) is None:
        return UnpackedDualTensor(tensor, None)
    sources, has_leaf = _sources(edge := tensor._current_edge(), own)
    if own.stale and (not sources or own.stale.intersection(sources)):
        raise AutogradError(
            "unpack_dual: a backward pass has run since make_dual, and its gradients have no "
            "tangents. Unpack before it, or give it create_graph=True."
        )
    if not sources:
        return UnpackedDualTensor(tensor, None)
    tangents, primal = [own.tangents[source] for source in sources], tensor.detach()
    is_taped = own.thread.grad and (has_leaf or any(v.requires_grad for v in tangents))
    if is_taped and has_leaf:
        primal._edge = Fork(primal, edge, None), 0
    with using(_Unpacking(), without=active_guard()):
        with using(Transposing()):
            transposed = TapedVjp([tensor], sources)
        (found,) = transposed.push_forward(tangents, is_taped)
        if found is None:
            return UnpackedDualTensor(primal, None)
        found = or_zeros(found, tensor)
    tangent = found.detach()
    if is_taped and found.requires_grad:
        tangent._edge = Fork(tangent, found._current_edge(), None), 0
    return UnpackedDualTensor(primal, tangent)
