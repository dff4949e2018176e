"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce

from nnframe.compiler.recorded import Recorded
from nnframe.core.dtypes import promote_types
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError
from nnframe.ops.creation import zeros


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    return [grad for tensor in dict.fromkeys(tensors) if (grad := tensor.grad) is not None]


@Recorded
def _total_norm(order: float, *grads: Tensor) -> Tensor:
    wide = [grad.to(grad.dtype.compute) for grad in grads if grad.numel()] or [zeros(())]
    if math.isinf(order):
        norms = [x.norm(order).to(grads[0].device) for x in wide]
        return reduce(Tensor.maximum if order > 0 else Tensor.minimum, norms)
    if order == 0:  # PyTorch takes the norm of the norms, and so counts tensors
        return reduce(Tensor.add, [x.any().to(grads[0].device, x.dtype.to_real()) for x in wide])
    powers = [(x if order == 2 and not x.is_complex() else x.abs()) ** order for x in wide]
    return reduce(Tensor.add, [x.sum().to(grads[0].device) for x in powers]) ** (1 / order)


@Recorded
def _scale(total: Tensor, max_norm: float, *grads: Tensor) -> None:
    factor = (max_norm / (total + 1e-6)).clamp(max=1)
    for grad in grads:
        grad.mul_(factor.to(grad.device))


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`; return what it was."""
    grads = _gradients(parameters)
    total = get_total_norm(grads, norm_type)
    if error_if_nonfinite and not total.isfinite():
        raise AutogradError(
            f"clip_grad_norm_: the gradients' norm is {total}, so they cannot be scaled."
        )
    _clip(grads, max_norm, total)
    return total.to(reduce(promote_types, {x.dtype for x in grads}).to_real()) if grads else total


def _clip(grads: list[Tensor], max_norm: float, total: Tensor) -> None:
    if grads:
        with using(grad=False):
            _scale(total, float(max_norm), *[x.values() if x.is_sparse else x for x in grads])


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Return the norm of all the tensors' elements together, in float32 at least."""
    if not (listed := [tensors] if isinstance(tensors, Tensor) else list(tensors)):
        return zeros(())
    with using(grad=False):
        total: Tensor = _total_norm(
            float(norm_type), *[x._merged()[0] if x.is_sparse else x for x in listed]
        )
    if error_if_nonfinite and not total.isfinite():
        raise AutogradError(f"get_total_norm: the norm is {total}.")
    return total


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """Scale the gradients as `clip_grad_norm_` would if their norm were `total_norm`."""
    _clip(_gradients(parameters), max_norm, total_norm)


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp each element of the gradients to within `clip_value` of 0."""
    with using(grad=False):
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)
