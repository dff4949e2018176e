"""Copies between devices."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.core.device import Device
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.spec import row_major
from nnframe.core.tensor import Tensor


class Transfer(NamedTuple):
    device: Device
    non_blocking: bool


TRANSFER = Op(
    "transfer",
    lambda attrs, x: x.like().but(device=attrs.device),
    gradients=(lambda g, call: transfer(g, call.inputs[0].device),),
)


def transfer(x: Tensor, device: Device, non_blocking: bool = False) -> Tensor:
    """One block copy. A layout of our own choosing stays behind, as each device has its own."""
    if not x._spec.is_dense(row_major):
        x = x._copy_in(row_major if x.is_contiguous() else None)
    result: Tensor = apply(TRANSFER, (x,), Transfer(device, bool(non_blocking)))
    return result
