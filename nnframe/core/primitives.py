"""The copies that the dispatcher makes by itself: to another layout, dtype or device."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.core.device import META, Device
from nnframe.core.dtypes import DType
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Order, Spec
from nnframe.errors import DeviceError


def _shapes(attrs: tuple[DType, Order | None], x: Spec) -> Spec:
    dtype, order = attrs
    return x.new(x.shape, dtype, order) if order else x.like(dtype)


def _lower(call: Call) -> FusionGroup:
    source, target = call.inputs[0].dtype, call.outputs[0].dtype
    load = ScalarOp("load", (target if target.is_floating_point else source).compute, (0,))
    return FusionGroup(1, (load,), (0,), guarded=call.op is ASSIGN)


class Transfer(NamedTuple):
    device: Device
    non_blocking: bool


def _transferred(attrs: Transfer, x: Spec) -> Spec:
    if x.device is META:
        raise DeviceError(
            'a tensor on "meta" has no values to read or move. For a module, use to_empty(device=) '
            "and initialise it, or load_state_dict(assign=True)."
        )
    return x.like().but(device=attrs.device)


# The engine gives each gradient the dtype and the device of its tensor.
COPY = Op("copy", _shapes, lower=_lower, gradients=(lambda g: g,))
ASSIGN = Op("assign", _shapes, lower=_lower)
TRANSFER = Op("transfer", _transferred, gradients=(lambda g: g,))
