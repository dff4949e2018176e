"""Softmax and log-softmax. Their VJPs need only the result."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.core.autocast import widens_on_gpu
from nnframe.core.dispatch import apply
from nnframe.core.dtypes import DType
from nnframe.core.modes import thread
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec, axis_of
from nnframe.core.tensor import Tensor
from nnframe.ops.checks import same_dtype
from nnframe.ops.registry import export


class Softmax(NamedTuple):
    dim: int
    log: bool


def _shapes(how: Softmax, *specs: Spec) -> Spec:
    return specs[-1].like()


def _definition(how: Softmax, x: Tensor) -> Tensor:
    shifted = x - x.amax(how.dim, True) if x.numel() else x  # so that no exponential overflows
    powers = shifted.exp()
    total = powers.sum(how.dim, True)
    return shifted - total.log() if how.log else powers / total


def _gradient_definition(how: Softmax, g: Tensor, y: Tensor) -> Tensor:
    if how.log:
        return g - y.exp() * g.sum(how.dim, True)
    return (g - (g * y).sum(how.dim, True)) * y


def _vjp(g: Tensor, call: Call, out: Tensor) -> Tensor:
    if thread.grad:
        return _gradient_definition(call.attrs, g, out)
    result: Tensor = apply(SOFTMAX_GRAD, (g, out), call.attrs)
    return result


# A fused op on the tape would keep its input too, so these two run off it.
SOFTMAX_VALUES = Op("softmax_values", _shapes, definition=_definition)
SOFTMAX_GRAD = Op("softmax_grad", _shapes, definition=_gradient_definition)
SOFTMAX = Op(
    "softmax",
    _shapes,
    forward=lambda how, x: apply(SOFTMAX_VALUES, (x,), how),
    gradients=(_vjp,),
)


def _softmax(op: str, input: Tensor, dim: int | None, dtype: DType | None, log: bool) -> Tensor:
    x = input.to(dtype=dtype)
    same_dtype(op, input=x._spec)
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1  # PyTorch's choice for programs that name none
    result: Tensor = apply(
        SOFTMAX, (x.to(x.dtype.compute),), Softmax(axis_of(op, dim, x.ndim), log)
    )
    return result.to(x.dtype)


@export(method=True, also="special", axis=True)
@widens_on_gpu
def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    return _softmax("softmax", input, dim, dtype, log=False)


@export(method=True, also="special", axis=True)
@widens_on_gpu
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    return _softmax("log_softmax", input, dim, dtype, log=True)
