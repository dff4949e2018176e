"""Writes in place: their checks, and their effect on the tape and on other views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.core.dispatch import allocate, apply
from nnframe.core.hidden import update_mirrors
from nnframe.core.mode import mode, using
from nnframe.core.node import Edge, Leaf, Node, next_serial
from nnframe.core.op import Op
from nnframe.core.spec import same_strides
from nnframe.core.tensor import Tensor
from nnframe.errors import WriteError


def write(target: Tensor, op: Op, inputs: Sequence[Tensor], attrs: Any = None) -> Tensor:
    """Apply an elementwise op or a scatter with `target` as its output."""
    storage = target._storage
    base = _base_of(target)
    check_writable(op.name, target)
    if mode.grad and base._edge is not None and isinstance(base._edge[0], Leaf):
        raise WriteError(
            f"{op}: a leaf tensor that requires grad, or a view of one, cannot be changed in place "
            "while gradients are recorded. Do it under `with nnframe.no_grad():`."
        )
    inputs = [
        x.clone() if x._storage is storage and _must_copy(op, inputs, i, target) else x
        for i, x in enumerate(inputs)
    ]
    edge = apply(op, inputs, attrs, target)._edge
    taped = mode.grad and (edge is not None or base._edge is not None)
    if taped:
        rebase(target, edge)
    if storage.mirror or storage.mirrors:
        with using(grad=taped):
            update_mirrors(storage)
    return target


def read_only(op: str) -> WriteError:
    return WriteError(
        f"{op}: this tensor shares the memory of a read-only array. Write to a .clone() of it."
    )


def check_writable(op: str, target: Tensor) -> None:
    if target._storage.readonly:
        raise read_only(op)
    if 0 in target._spec.strides and target._spec.overlaps:
        raise WriteError(
            f"{op}: several elements of this {target._spec} tensor share one memory location, "
            "as after expand(). Write to a .clone() of it."
        )


def _must_copy(op: Op, inputs: Sequence[Tensor], i: int, target: Tensor) -> bool:
    """Whether the write would spoil input `i`, in its storage, for the kernel or a gradient."""
    x = inputs[i]
    same = x is target or (
        x.shape == target.shape and same_strides(x.shape, x._spec.strides, target._spec.strides)
    )
    if not same or x._offset != target._offset or (i > 0 and not op.lower):
        return True
    return mode.grad and any(i in wants and y.requires_grad for wants, y in zip(op.wants, inputs))


def _base_of(tensor: Tensor) -> Tensor:
    base = tensor._base
    return base if base is not None and base._storage is tensor._storage else tensor


def rebase(target: Tensor, value: Edge | None) -> None:
    """Tell the tape that `target` now holds what came out at `value`. Its views follow lazily."""
    base = _base_of(target)
    edge = value if value and base is target else (Overwrite(base, target, value), 0)
    if base._edge and (retained := base._edge[0].retained) and base._edge[1] in retained:
        edge[0].retained = {edge[1]: retained.pop(base._edge[1])}
    base._edge = edge


class Overwrite(Node):
    """A base tensor after a region of it was replaced by a value."""

    in_place = True

    def __init__(self, base: Tensor, region: Tensor, value: Edge | None) -> None:
        self.serial = next_serial()
        self.edges = (base._edge, value)
        self.outputs = (base._spec,)
        self.region = (region._spec, region._offset - base._offset)

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        (grad,), (spec,) = grads, self.outputs
        assert grad is not None
        if not same_strides(spec.shape, spec.strides, grad._spec.strides):
            grad = allocate(spec).copy_(grad)
        region = grad._region(*self.region)
        value = region.clone() if needs[1] else None
        region.zero_()
        return [grad, value]
