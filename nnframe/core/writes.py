"""In-place writes: their checks, and their effect on the tape and on other views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.core.caching.call_cache import constant, opaque
from nnframe.core.dispatch import Number, allocate, apply, copy_in, operand
from nnframe.core.hidden import whole
from nnframe.core.modes import current_thread, using
from nnframe.core.node import Edge, Leaf, Node
from nnframe.core.op import Op
from nnframe.core.primitives import COPY
from nnframe.core.runtime.backend import Call
from nnframe.core.runtime.plan import Plan, find_plan
from nnframe.core.spec import ALIGNMENT, Spec, same_strides
from nnframe.core.storage import Storage
from nnframe.core.tape import is_plain_write, is_taped_write
from nnframe.core.tensor import Tensor, is_cut_off
from nnframe.errors import AutogradError, WriteError


def write(target: Tensor, op: Op, inputs: Sequence[Tensor], attrs: Any = None) -> Tensor:
    """Apply an elementwise op or a scatter with `target` as its output."""
    builder = current_thread().builder
    direct = None if builder is None else _direct_plan(target, op, tuple(inputs), attrs)
    _write(target, op, attrs, *inputs)
    if direct is not None and builder is not None and builder.steps:
        builder.steps[-1].write, builder.steps[-1].is_write_taped = direct
    return target


@constant
def _direct_plan(
    target: Tensor, op: Op, inputs: tuple[Tensor, ...], attrs: Any
) -> tuple[Plan, bool] | None:
    """Return the plan that does a write by itself, and whether that goes on the tape."""
    grad, operands = current_thread().grad, list(inputs)
    if target._is_wrapper or 0 in target._spec.strides:
        return None
    is_taped = grad and is_taped_write(target, operands)
    if is_taped and _must_copy(op, inputs, 0, target):
        return None
    if not (is_taped or is_plain_write(target, operands, grad)):
        return None
    plan = find_plan(op, attrs, target._spec, operands)
    if plan.is_slow or plan.is_composite or (is_taped and not plan.differentiable):
        return None
    return plan, is_taped


@opaque
def _write(target: Tensor, op: Op, attrs: Any, *inputs: Tensor) -> Tensor:
    if (
        is_plain_write(target, list(inputs), current_thread().grad)
        and 0 not in target._spec.strides
    ):
        apply(op, inputs, attrs, target)
        return target
    return _general_write(target, op, attrs, inputs)


def _general_write(target: Tensor, op: Op, attrs: Any, inputs: tuple[Tensor, ...]) -> Tensor:
    check_writable(op.name, target)
    storage, base, grad = target._storage, _base_of(target), current_thread().grad
    if grad and base._edge is not None and isinstance(base._edge[0], Leaf):
        raise WriteError(
            f"{op}: a leaf tensor that requires grad, or a view of one, cannot be changed in place "
            "while gradients are recorded. Do it under `with nnframe.no_grad():`."
        )
    if grad and base._edge is not None and base is not target and is_cut_off(target):
        raise WriteError(
            f"{op}: this view was made under no_grad, so a write to it cannot be recorded for its "
            "base, which requires grad. Make the view and the write both under no_grad, or neither."
        )
    operands = list(inputs)
    for i in range(len(inputs)):
        if inputs[i]._storage is storage and _must_copy(op, inputs, i, target):
            operands[i] = copy_in(inputs[i], None)
    edge = apply(op, operands, attrs, target)._edge
    taped = grad and (edge is not None or base._edge is not None)
    if taped:
        rebase(target, edge)
    if storage.mirror or storage.mirrors:
        with using(grad=taped):
            update_mirrors(storage)
    return target


def copy_into(target: Tensor, source: Tensor | Number) -> Tensor:
    """Write a number, or a tensor of the same device, into `target`."""
    return write(target, COPY, (operand("copy_", source),), (target._spec.dtype, None))


def update_mirrors(written: Storage) -> None:
    """Repeat a write on the other side of each mirror that the storage is tied to."""
    for storage in (written, *(written.mirrors or ())):
        if (tie := storage.mirror) is not None:
            copy, storage.mirror = whole(storage), None  # so that this write does not come back
            try:
                copy_into(tie.source, copy) if storage is written else copy_into(copy, tie.source)
            finally:
                storage.mirror = tie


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


def _must_copy(op: Op, inputs: tuple[Tensor, ...], i: int, target: Tensor) -> bool:
    """Tell whether the write would clobber input `i` before the kernel or a VJP reads it."""
    x = inputs[i]
    same = x is target or (
        x.shape == target.shape and same_strides(x.shape, x._spec.strides, target._spec.strides)
    )
    if not same or x._offset != target._offset or (i > 0 and not op.lower):
        return True
    if x._spec.dtype is not target._spec.dtype:
        return True
    for k in range(min(len(op.wants), len(inputs)) if current_thread().grad else 0):
        if i in op.wants[k] and inputs[k].requires_grad:
            return True
    return False


def _base_of(tensor: Tensor) -> Tensor:
    base = tensor._base
    return base if base is not None and base._storage is tensor._storage else tensor


def rebase(target: Tensor, value: Edge | None) -> None:
    """Make the edge `value` the history of `target` after a write. Its views follow lazily."""
    base = _base_of(target)
    edge = value if value and base is target else (Overwrite(base, target, value), 0)
    if base._edge and (retained := base._edge[0].retained) and base._edge[1] in retained:
        edge[0].retained = {edge[1]: retained.pop(base._edge[1])}
    base._edge = edge


class Overwrite(Node):
    """The node of a base tensor after a write to a view of it, like PyTorch's `CopySlices`."""

    def __init__(self, base: Tensor, region: Tensor, value: Edge | None) -> None:
        super().__init__((base._edge, value), (base._spec,))
        self.in_place = True
        self.region = (region._spec, region._offset - base._offset)
        self.attrs = (base._spec, *self.region)

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        (grad,), (spec,) = grads, self.outputs
        assert grad is not None
        if not same_strides(spec.shape, spec.strides, grad._spec.strides):
            grad = copy_into(allocate(spec), grad)
        written = region(grad, *self.region)
        value = copy_in(written, None) if needs[1] else None
        copy_into(written, 0)
        return [grad, value]


def as_view(op: Op, x: Tensor, attrs: Any) -> Tensor:
    """Apply a view op."""
    result: Tensor = apply(op, (x,), attrs)
    return result


def _region_gradient(g: Tensor, call: Call) -> Tensor:
    spec, offset = call.attrs
    reach = 1
    for stride, n in sorted(zip(spec.strides, spec.shape)) if spec.numel else ():
        if n > 1 and stride < reach:
            raise AutogradError(
                "a tensor was changed in place after unfold() or as_strided() made overlapping "
                "windows of it. Call as_strided or unfold again after the write."
            )
        reach += (n - 1) * stride
    result = copy_into(allocate(call.inputs[0]), 0)
    copy_into(region(result, spec, offset), g)
    return result


REGION = Op(  # any chain of views in one step: its spec, and its offset in bytes
    "region",
    lambda attrs, x: attrs[0].but(aligned=x.aligned and attrs[1] % ALIGNMENT == 0),
    offset=lambda attrs, x: attrs[1] / x.dtype.itemsize,
    gradients=(_region_gradient,),
)


def region(base: Tensor, spec: Spec, offset: int) -> Tensor:
    return as_view(REGION, base, (spec, offset))


def edge_through(view: Any, base: Tensor) -> Edge | None:
    """Return a new edge for a view whose base has been written since the view was made."""
    spec = view._spec
    once = tuple(n if stride else min(n, 1) for n, stride in zip(spec.shape, spec.strides))
    with using(grad=True):
        edge = region(base, spec.but(shape=once), view._offset - base._offset)._edge
    return edge if edge is None or once == spec.shape else (Broadcast(edge, spec), 0)


class Broadcast(Node):
    """An expanded view of a region. The engine sums its gradient down to the region's shape."""

    def __init__(self, edge: Edge, spec: Spec) -> None:
        super().__init__((edge,), (spec,))
        self.attrs = (spec,)

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> list[Tensor | None]:
        return grads
